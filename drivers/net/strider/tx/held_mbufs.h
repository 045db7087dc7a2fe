// SPDX-License-Identifier: BSD-3-Clause
// The mbuf segments that the NIC may still read, oldest first, and how they are freed. Plain data.
#pragma once

#include <algorithm>

#include "drivers/net/strider/pool_cache.h"

namespace strider {

// Flags of an mbuf whose data is another's.
constexpr uint64_t kAttachedFlags = RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT;

inline uintptr_t data_address(const rte_mbuf& segment) {
    return reinterpret_cast<uintptr_t>(segment.buf_addr) + segment.data_off;
}

// A plain segment is ours alone, has its own buffer, and is from `pool`. Nobody else can change
// that, so it is found out while sending, when the mbuf is at hand.
inline bool is_plain(const rte_mbuf& segment, const rte_mempool* pool) {
    return rte_mbuf_refcnt_read(&segment) == 1 && segment.pool == pool &&
           (segment.ol_flags & kAttachedFlags) == 0;
}

// is_plain() for many segments, without a branch.
class PlainCheck {
public:
    // Also checks that nb_segs is 1, as it is in all but the head of a chain.
    void note(const rte_mbuf& segment, const rte_mempool* pool) {
        static_assert(offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, refcnt) + 2);
        note(load_from<uint32_t>(RTE_PTR_ADD(&segment, offsetof(rte_mbuf, refcnt))) ^ 0x0001'0001,
             segment, pool);
    }
    void note_head(const rte_mbuf& head, const rte_mempool* pool) {
        note(rte_mbuf_refcnt_read(&head) ^ 1U, head, pool);
    }
    bool failed() const { return (differences_ | (flags_ & kAttachedFlags)) != 0; }

private:
    void note(uint64_t difference, const rte_mbuf& segment, const rte_mempool* pool) {
        differences_ |= difference | (uintptr_t(segment.pool) ^ uintptr_t(pool));
        flags_ |= segment.ol_flags;
    }

    uint64_t differences_ = 0;
    uint64_t flags_ = 0;
};

// rte_pktmbuf_free_seg() for each, but in bulk where it can be.
void free_segments(rte_mbuf* const* segments, uint32_t count) noexcept;

// What must be done to segments before their pool can have them: nothing, clearing `next`, or all.
enum class Upkeep : uint8_t { kNone, kUnlink, kFull };

struct HeldMbufs {
    // Slots past the end, so that the segments of a WQE can be written without wrapping.
    static constexpr uint32_t kOverhang = 64;

    rte_mbuf** slots;
    uint32_t size;  // a power of two
    // Free-running, and freed <= finished <= added.
    uint32_t added;
    uint32_t finished;
    uint32_t freed;
    // From the first of these counts on all are plain mbufs of `pool`. From the second on they are
    // not chained either, and are freed without being touched.
    uint32_t plain_from;
    uint32_t unchained_from;
    rte_mempool* pool;

    uint32_t used() const { return added - freed; }
    uint32_t room() const { return size - used(); }
    rte_mbuf** slot(uint32_t count) const { return slots + (count & (size - 1)); }

    // Where to write up to kOverhang segments, or up to room_in_line().
    rte_mbuf** open() const { return slot(added); }
    uint32_t room_in_line() const {
        return std::min(room(), size - (added & (size - 1)) + kOverhang);
    }

    void close(uint32_t count, Upkeep upkeep) {
        const uint32_t end = (added & (size - 1)) + count;
        added += count;
        if (upkeep != Upkeep::kNone) unchained_from = added;
        if (upkeep == Upkeep::kFull) plain_from = added;
        if (end > size) [[unlikely]]
            std::copy(slots + size, slots + end, slots);
    }

    template <size_t kVectorBytes = 16>
    void free_until(uint32_t until) {
        const uint32_t count = until - freed;
        if (count == 0) return;
        if (plain_from != freed || (freed & (size - 1)) + count > size) [[unlikely]]
            return free_by_stretch(until);
        free_plain<kVectorBytes>(count);
    }

private:
    template <size_t kVectorBytes = 16>
    void free_plain(uint32_t count) {
        rte_mbuf** first = slot(freed);
        if (unchained_from != freed) {
            const uint32_t chained = std::min(count, unchained_from - freed);
#pragma GCC unroll 8
            for (size_t i = 0; i < chained; ++i) first[i]->next = nullptr;
            unchained_from -= chained;
        }
        unchained_from += count;
        plain_from = freed += count;
        PoolCache(pool).put<kVectorBytes>(first, count);
    }

    void free_by_stretch(uint32_t until) noexcept;
};

}  // namespace strider
