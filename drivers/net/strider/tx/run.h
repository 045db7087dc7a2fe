// SPDX-License-Identifier: BSD-3-Clause
// A run of ordinary packets: one segment each, a legal length, and the same checksums asked for.
#pragma once

#include "drivers/net/strider/tx/general_send.h"

namespace strider {

// What fits one multi-packet WQE, after its control and Ethernet segments.
constexpr uint32_t kLongestRun = kMaxWqeUnits - 2;
static_assert(kLongestRun <= HeldMbufs::kOverhang && kMaxSegments <= HeldMbufs::kOverhang);

// Makes the packet's kind the queue's. False if it has no kind, or is bad.
bool learn_kind(TxQueue& queue, const rte_mbuf& packet) noexcept;

// Whether a run can start with this packet.
inline bool can_lead_run(TxQueue& queue, const rte_mbuf& packet) {
    if (packet.nb_segs != 1) return false;
    if (queue.kind.includes(packet.ol_flags)) [[likely]]
        return true;
    return (packet.ol_flags & kOwnWqeFlags) == 0 && learn_kind(queue, packet);
}

// The state of the hot loops. It is a local variable, so that it stays in registers.
struct Run {
    TxQueue& queue;
    rte_mbuf** const first;
    rte_mbuf** const end;
    const uint32_t length_span;
    rte_mempool* const pool;

    rte_mbuf** next = first;
    rte_mbuf** held = queue.held.open();
    uint64_t bytes = 0;
    uint64_t irregular = 0;  // not 0 if any mbuf is not plain

    Run(TxQueue& owner, rte_mbuf** packets, uint32_t count)
        : queue(owner),
          first(packets),
          end(packets + std::min({count, kLongestRun, owner.held.room()})),
          length_span(owner.longest_frame() - kShortestFrame),
          pool(packets[0]->pool) {}

    bool admits(const rte_mbuf& packet) const {
        return queue.kind.includes(packet.ol_flags) && packet.nb_segs == 1 &&
               packet.data_len - kShortestFrame <= length_span;
    }

    // The packet at `next` is in a WQE.
    void take(const rte_mbuf& packet, uint32_t length) {
        irregular |= irregularity(packet, pool);
        bytes += length;
        ++next;
    }

    // The packets from `copied` to `copied_end` were inlined whole. Gives how many were taken.
    uint32_t finish(rte_mbuf** copied, rte_mbuf** copied_end) const {
        queue.held.expect_pool(pool);
        queue.held.close(held, irregular == 0);
        if (copied != copied_end) {
            if (irregular == 0) {
                PoolCache(pool).put(copied, copied_end - copied);
            } else {
                free_segments(copied, copied_end - copied);
            }
        }
        queue.count_sent(next - first, bytes);
        return next - first;
    }
};

}  // namespace strider
