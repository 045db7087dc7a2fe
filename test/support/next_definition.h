// SPDX-License-Identifier: BSD-3-Clause
// For a test that defines a library's function, to watch its calls: the one that it has hidden.
#pragma once

#include <dlfcn.h>

template <class Function>
Function* next_definition(const char* symbol) {
    return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol));
}
