// SPDX-License-Identifier: BSD-3-Clause
// Like created(), for steering objects. They lock no memory, so its advice on ENOMEM would mislead.
#pragma once

#include "common/verbs.h"

namespace strider {

template <class Object>
Object* created_for_steering(Object* object, const char* action) {
    if (object == nullptr && errno == ENOMEM) {
        fail(ENOMEM, "cannot %s: the NIC or the kernel has no room for another", action);
    }
    return created(object, action);
}

}  // namespace strider
