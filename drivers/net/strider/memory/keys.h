// SPDX-License-Identifier: BSD-3-Clause
// Registers memory with the NIC, and forgets it when DPDK frees it. Primary process only.
#pragma once

#include <rte_memory.h>
#include <rte_mempool.h>

#include <mutex>
#include <vector>

#include "common/verbs.h"
#include "drivers/net/strider/log.h"
#include "drivers/net/strider/memory/extent.h"
#include "drivers/net/strider/memory/key_table.h"
#include "drivers/net/strider/port_part.h"
#include "drivers/net/strider/shared_memory.h"

namespace strider {

class MemoryKeys final : public PortPart {
public:
    explicit MemoryKeys(Port& port);
    ~MemoryKeys() override;

    void start() override;

    // Registers every data buffer of an mbuf pool, or all of any other pool, or throws. Gives the
    // one range that covers them all, if there is one. It stays valid as long as the pool lives.
    KeyRange register_pool(rte_mempool& pool);

    // KeyTable::find's slow half.
    KeyRange register_buffer(Extent buffer) noexcept;

    // rte_dev_dma_map and rte_dev_dma_unmap.
    void map(Extent memory);
    void unmap(Extent memory);

private:
    // An MR outlives the freeing of some of its pages, since WQEs in flight may use the others.
    struct Region {
        MrHandle mr;
        std::vector<Extent> live;
    };

    static void on_memory_event(rte_mem_event event, const void* address, size_t bytes, void* self);
    static void on_pool_event(rte_mempool_event event, rte_mempool* pool, void* self);

    KeyRange reach(Extent buffer, Extent whole);
    KeyRange add(Extent memory);
    void forget(Extent memory) noexcept;
    void reserve_ranges();
    void publish(Extent replaced, KeyRange added);

    Port& port_;
    KeyTable& table_;
    LogLimiter failure_log_;

    // EAL calls forget() with its own locks held, so nothing may call into EAL under this one.
    std::mutex mutex_;
    std::vector<Region> regions_;
    size_t capacity_ = 0;
    std::vector<SharedPtr<KeyRange>> arrays_;  // a reader may still be in an outgrown one
};

}  // namespace strider
