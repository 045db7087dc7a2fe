// SPDX-License-Identifier: BSD-3-Clause
// Owning pointers into DPDK's shared memory.
#pragma once

#include <rte_malloc.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <type_traits>

#include "common/error.h"

namespace strider {

struct SharedFree {
    void operator()(void* memory) const noexcept { rte_free(memory); }
};
template <class T>
using SharedPtr = std::unique_ptr<T, SharedFree>;

// Zeroed and cache-aligned, on `socket` if that has room. `what` names it in an error.
template <class T>
SharedPtr<T> allocate_shared(const char* what, int socket, size_t bytes = sizeof(T)) {
    static_assert(std::is_trivially_destructible_v<T> && !std::is_polymorphic_v<T>);
    const unsigned alignment = std::max<size_t>(alignof(T), RTE_CACHE_LINE_SIZE);
    void* memory = rte_zmalloc_socket("strider", bytes, alignment, socket);
    if (memory == nullptr) memory = rte_zmalloc("strider", bytes, alignment);
    if (memory == nullptr) {
        fail(ENOMEM, "no DPDK memory for %s (%zu bytes); give EAL more", what, bytes);
    }
    return SharedPtr<T>(static_cast<T*>(memory));
}

}  // namespace strider
