// SPDX-License-Identifier: BSD-3-Clause
// A striding receive ring: its buffers, and how a packet gets from one into an mbuf. Plain data.
#pragma once

#include <strider/receive_ring.h>

#include <tuple>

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
    const Be32* counts;
    size_t spacing;  // between the counts, in words

    StridingCount front() const { return {counts->host()}; }
    void pop_front() {
        packets = packets.subspan(1);
        counts += spacing;
    }
};

struct StrideRing {
    static constexpr uint32_t kStashSize = 32;
    static constexpr uint32_t kLine = 64;

    // In the buffer that the NIC is filling, which is that of WQE `wq.posted - wq.size`.
    uint8_t* next_stride;
    uint8_t* end;
    uint8_t* claimed_until;  // no lent mbuf reaches into a later stride's headroom
    StrideBuffer* current;
    uint32_t lent;

    // By the length in a CQE, for packets of one stride.
    uint32_t quick_copy_up_to;
    uint32_t quick_lend_up_to;

    StrideShape shape;
    rte_mempool* pool;
    ReceiveRing<StridingWqe> wq;
    bool reposted;  // since the ring was last published
    bool broken;    // a completion made no sense, so the position is lost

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

    // Publish the CQ first.
    void publish() {
        if (!reposted) return;
        reposted = false;
        wq.publish();
    }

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
        const std::span packets = run.packets;
        stash_first += packets.size();
        while (!run.packets.empty()) {
            take_single_strides<Loops>(run);
            if (next_stride != end && !run.packets.empty()) {
                take_any(run.packets.front(), run.front(), decoded, counters);
                run.pop_front();
            }
            if (next_stride == end) repost();
        }
        if (decoded.packets != packets.size()) [[unlikely]] {
            std::ignore = std::remove(packets.begin(), packets.end(), nullptr);
        }
    }

private:
    // The usual packets, which take one stride each. Stops at any other, and at the buffer's end.
    template <class Loops>
    void take_single_strides(StridingRun& run) {
        const size_t stride = size_t{1} << shape.log_stride_size;
        const uint32_t shift = shape.shift;
        const uint32_t copy_limit = quick_copy_up_to;
        const uint32_t lend_limit = lent != 0 && has_headroom(next_stride) ? quick_lend_up_to : 0;
        uint8_t* data = next_stride;
        uint8_t* const stop = std::min(end, data + run.packets.size() * stride);

        for (; data != stop; data += stride, run.pop_front()) {
            const uint32_t length = run.front().length_if_one_stride();
            rte_mbuf* mbuf = run.packets.front();
            if (length <= copy_limit) {
                // Whole lines, since both the stride and the mbuf have room for them.
                auto* to = static_cast<uint8_t*>(mbuf->buf_addr) + RTE_PKTMBUF_HEADROOM;
                Loops::copy_line(to, data);
                for (size_t at = kLine; at < length + shift; at += kLine) {
                    Loops::copy_line(to + at, data + at);
                }
            } else if (length <= lend_limit) {
                attach(mbuf, data - RTE_PKTMBUF_HEADROOM, stride);
            } else {
                break;
            }
        }
        next_stride = data;
    }

    bool has_headroom(const uint8_t* data) const {
        return data - RTE_PKTMBUF_HEADROOM >= claimed_until;
    }

    void attach(rte_mbuf* mbuf, uint8_t* buffer, uint16_t length) {
        StrideBuffer& lender = *current;
        rte_mbuf_iova_set(mbuf, reinterpret_cast<uintptr_t>(buffer) + lender.iova_distance);
        mbuf->buf_addr = buffer;
        mbuf->buf_len = length;
        mbuf->ol_flags |= RTE_MBUF_F_EXTERNAL;
        mbuf->shinfo = &lender.lenders;
        ++lent;
    }

    void restock() {
        rte_mbuf** fresh = PoolCache(pool).take(kStashSize);
        if (fresh == nullptr) return restock_from_pool();
        std::memcpy(stash.data(), fresh, sizeof stash);
        stash_first = 0;
    }

    void restock_from_pool();
    void take_any(rte_mbuf*& mbuf, StridingCount count, Decoded& decoded, RxCounters& counters);
    bool lend(rte_mbuf* mbuf, uint8_t* data, uint32_t span);
    bool copy(rte_mbuf* mbuf, const uint8_t* data, RxCounters& counters) const;
    bool begin_lending();
    void end_lending();
    void write_wqe(uint32_t slot) const;
    void open_buffer();
    void repost();
};

}  // namespace strider
