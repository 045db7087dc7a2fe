// SPDX-License-Identifier: BSD-3-Clause
// The buffers of a striding queue, which last until the application has freed its last mbuf.
#pragma once

#include <memory>

#include "drivers/net/strider/rx/stride_ring.h"

namespace strider {

// Frees the buffers of dead queues that no mbuf uses any more. An alarm does it too.
void free_unused_stride_memory() noexcept;

struct RetireStrideMemory {
    void operator()(rte_mempool* pool) const noexcept;
};

// A mempool of StrideBuffers, since each must be contiguous for devices that use its IOVA. Nothing
// is ever taken out of the pool.
using StrideMemory = std::unique_ptr<rte_mempool, RetireStrideMemory>;

StrideMemory allocate_stride_memory(uint32_t buffers, uint32_t buffer_bytes, int socket);

void list_buffers(rte_mempool& memory, std::span<StrideBuffer*> buffers);

}  // namespace strider
