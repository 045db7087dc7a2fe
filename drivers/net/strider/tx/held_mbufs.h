// SPDX-License-Identifier: BSD-3-Clause
// The mbuf segments that the NIC may still read, oldest first, and how they are freed. Plain data.
#pragma once

#include <algorithm>

#include "drivers/net/strider/pool_cache.h"

namespace strider {

// Flags of an mbuf whose data is another's.
constexpr uint64_t kAttachedFlags = RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT;

// Not 0 unless the lone segment is plain: ours alone, with its own buffer, and from `pool`. Nobody
// else can change that, so it is found out while sending, when the mbuf is at hand.
inline uint64_t irregularity(const rte_mbuf& mbuf, const rte_mempool* pool) {
    return (rte_mbuf_refcnt_read(&mbuf) ^ 1U) | (mbuf.ol_flags & kAttachedFlags) |
           (reinterpret_cast<uintptr_t>(mbuf.pool) ^ reinterpret_cast<uintptr_t>(pool));
}

// rte_pktmbuf_free_seg() for each, but in bulk where it can be.
void free_segments(rte_mbuf* const* segments, uint32_t count) noexcept;

struct HeldMbufs {
    // Slots past the end, so that the segments of a WQE can be written without wrapping.
    static constexpr uint32_t kOverhang = 64;

    rte_mbuf** slots;
    uint32_t size;  // a power of two
    // Free-running, and freed <= finished <= added.
    uint32_t added;
    uint32_t finished;
    uint32_t freed;
    // From this count on all are plain mbufs of `pool`, which are freed without being touched.
    uint32_t plain_from;
    rte_mempool* pool;

    uint32_t used() const { return added - freed; }
    uint32_t room() const { return size - used(); }
    rte_mbuf** slot(uint32_t count) const { return slots + (count & (size - 1)); }

    // Where to write up to kOverhang segments.
    rte_mbuf** open() const { return slot(added); }

    void close(rte_mbuf** end, bool all_plain) {
        added += end - open();
        if (end > slots + size) [[unlikely]]
            std::copy(slots + size, end, slots);
        if (!all_plain) plain_from = added;
    }

    void expect_pool(rte_mempool* next) {
        if (next == pool) [[likely]]
            return;
        pool = next;
        plain_from = added;
    }

    void free_until(uint32_t until) {
        while (freed != until) {
            rte_mbuf** first = slot(freed);
            uint32_t count = std::min<uint32_t>(until - freed, slots + size - first);
            if (plain_from == freed) {
                PoolCache(pool).put(first, count);
                plain_from += count;
            } else {
                count = std::min(count, plain_from - freed);
                free_segments(first, count);
            }
            freed += count;
        }
    }
};

}  // namespace strider
