// SPDX-License-Identifier: BSD-3-Clause
// A striding receive ring: its buffers, and how a packet gets from one into an mbuf. Plain data.
#pragma once

#include <strider/receive_ring.h>

#include "drivers/net/strider/rx/mbuf_ring.h"

namespace strider {

// Followed by headroom for the first stride, then the strides.
//
// All the mbufs that a buffer lends its strides to share `lenders`. The driver keeps one reference
// for good and watches for the count to fall to it, so no free callback ever runs: an mbuf can be
// freed by any thread of any process, at any time.
struct alignas(RTE_CACHE_LINE_SIZE) StrideBuffer {
    rte_mbuf_ext_shared_info lenders;
    rte_iova_t iova_distance;  // from a virtual address in the buffer
    Be32 lkey;

    uint8_t* strides() { return reinterpret_cast<uint8_t*>(this + 1) + RTE_PKTMBUF_HEADROOM; }
    bool is_free() const { return __atomic_load_n(&lenders.refcnt, __ATOMIC_ACQUIRE) == 1; }
};

struct StrideShape {
    uint32_t log_stride_size;
    uint32_t log_strides;  // in one buffer
    uint32_t copy_up_to;   // a longer packet is lent, if it can be
    uint16_t shift;        // bytes before a packet in its first stride
    uint16_t crc;          // bytes after it that its length leaves out
    bool scatter;          // a copy may take a chain

    uint32_t buffer_bytes() const { return 1U << (log_stride_size + log_strides); }
};

// The mbufs of a run of completions, with their headers set, and the byte counts of that run.
struct StridingRun {
    std::span<rte_mbuf*> packets;
    const Be32* first_count;
    size_t count_spacing;  // in bytes

    StridingCount count(size_t index) const {
        return {first_count[index * (count_spacing / sizeof(Be32))].host()};
    }
};

struct StrideRing {
    static constexpr uint32_t kStashSize = 32;
    static constexpr uint32_t kLine = 64;

    // In the buffer that the NIC is filling, which is that of WQE `wq.posted - wq.size`.
    uint8_t* next_stride;
    uint8_t* end;
    uint8_t* claimed_until;  // by lent mbufs
    StrideBuffer* current;
    uint32_t lent;

    uint32_t quick_copy_up_to;  // bytes, shift and CRC included
    StrideShape shape;
    rte_mempool* pool;
    ReceiveRing<StridingWqe> wq;
    bool broken;  // a completion made no sense, so the position is lost

    StrideBuffer** buffers;  // one for each WQE, then the spares
    uint32_t spare_count;
    uint32_t spares_in_use;  // the others stay out of the caches until they are needed
    uint32_t spare;          // the one that will replace `current`, if that has lent

    uint32_t stash_first;
    std::array<rte_mbuf*, kStashSize> stash;

    void init(const StrideShape& new_shape, rte_mempool* mbuf_pool, uint32_t wqes,
              std::span<StrideBuffer*> all_buffers);

    // Moves to a ring that starts again at WQE 0, and fills it.
    void restart(ReceiveRing<StridingWqe> ring);

    // Settles what the current buffer has lent. The NIC must have let go of the buffers.
    void free_mbufs();

    uint32_t posted_strides() const {
        return ((wq.size - 1) << shape.log_strides) +
               ((end - next_stride) >> shape.log_stride_size);
    }

    // Empty mbufs for the next packets. None if the pool has none.
    std::span<rte_mbuf* const> next(uint32_t most) {
        if (stash_first == kStashSize) restock();
        return {&stash[0] + stash_first, std::min(most, kStashSize - stash_first)};
    }

    // Gives each mbuf its data. Fillers and dropped packets leave the run, and `decoded`.
    template <class Loops>
    void take(StridingRun run, Decoded& decoded, RxCounters& counters) {
        const uint32_t log_stride_size = shape.log_stride_size;
        const uint32_t extra = shape.shift + shape.crc;
        const uint32_t quick_limit = quick_copy_up_to;
        rte_mbuf** kept = run.packets.data();
        uint8_t* data = next_stride;
        stash_first += run.packets.size();

        for (size_t i = 0; i < run.packets.size(); ++i) {
            rte_mbuf* mbuf = *kept = run.packets[i];
            const StridingCount count = run.count(i);
            const uint32_t span = count.strides() << log_stride_size;
            const uint32_t bytes = mbuf->pkt_len + extra;
            const bool fits = span - 1 < size_t(end - data);

            if (!fits || count.is_filler() || count.length() > span) [[unlikely]] {
                broken |= !fits || !count.is_filler();
                counters.add(RxCounter::kFillers, count.is_filler());
                discard(mbuf, decoded);
                if (!fits) continue;
            } else if (bytes <= quick_limit) {
                // Whole lines, since both the stride and the mbuf have room for them.
                auto* to = static_cast<uint8_t*>(mbuf->buf_addr) + RTE_PKTMBUF_HEADROOM;
                Loops::copy_line(to, data);
                for (uint32_t at = kLine; at < bytes; at += kLine) {
                    Loops::copy_line(to + at, data + at);
                }
                ++kept;
            } else if (lend(mbuf, data, bytes, span) || copy(mbuf, data, counters)) {
                ++kept;
            } else {
                discard(mbuf, decoded);
            }

            data += span;
            if (data == end) [[unlikely]] {
                data = repost();
            }
        }
        next_stride = data;
    }

private:
    // The NIC leaves no room between packets. So an mbuf gives up the end of its last stride as
    // headroom for the next, and where a packet reaches into that, the next is copied.
    bool lend(rte_mbuf* mbuf, uint8_t* data, uint32_t bytes, uint32_t span) {
        uint8_t* buffer = data - RTE_PKTMBUF_HEADROOM;
        if (buffer < claimed_until || mbuf->pkt_len <= shape.copy_up_to) return false;
        if (lent == 0 && !begin_lending()) return false;
        const uint16_t length = std::min(std::max(span, RTE_PKTMBUF_HEADROOM + bytes), 0xffffU);
        ++lent;
        claimed_until = buffer + length;
        mbuf->buf_addr = buffer;
        rte_mbuf_iova_set(mbuf, reinterpret_cast<uintptr_t>(buffer) + current->iova_distance);
        mbuf->buf_len = length;
        mbuf->ol_flags |= RTE_MBUF_F_EXTERNAL;
        mbuf->shinfo = &current->lenders;
        return true;
    }

    void discard(rte_mbuf* mbuf, Decoded& decoded) {
        --decoded.packets;
        decoded.bytes -= mbuf->pkt_len;
        stash[--stash_first] = mbuf;
    }

    void restock() {
        rte_mbuf** fresh = PoolCache(pool).take(kStashSize);
        if (fresh == nullptr) return restock_from_pool();
        std::memcpy(stash.data(), fresh, sizeof stash);
        stash_first = 0;
    }

    void restock_from_pool();
    bool copy(rte_mbuf* mbuf, const uint8_t* data, RxCounters& counters) const;
    bool begin_lending();
    void end_lending();
    void write_wqe(uint32_t slot) const;
    uint8_t* open_buffer();
    uint8_t* repost();
};

}  // namespace strider
