// SPDX-License-Identifier: BSD-3-Clause
// What a queue expects of its next packets, having seen its last: the hot loops compare with this
// instead of deciding afresh. Plain data.
#pragma once

#include <array>

#include "drivers/net/strider/tx/packet_plan.h"

namespace strider {

// Packets whose flags agree under `mask` can have the same Ethernet segment.
struct PacketKind {
    uint64_t mask;
    uint64_t flags;
    Offloads offloads;

    bool includes(uint64_t packet_flags) const { return (packet_flags & mask) == flags; }
};

// The last packet that needed a WQE of its own.
struct KnownPlan {
    uint64_t flags;
    uint64_t header_mask;  // 0 if the plan does not depend on the header lengths
    uint64_t headers;
    PacketPlan plan;

    // The WQE of a packet that is not inlined whole, and has no more tags than usual.
    WqeOpcode opcode;
    bool inlines_l2_only;
    uint32_t shortest_by_pointer;
    uint32_t inlined;       // of the packet's own bytes
    uint32_t header_bytes;  // before its first pointer
    EthernetSegment ethernet;

    bool suits(const rte_mbuf& packet, uint32_t length) const {
        return (packet.ol_flags & RTE_MBUF_F_TX_OFFLOAD_MASK) == flags &&
               (packet.tx_offload & header_mask) == headers && plan.lengths.holds(length);
    }
};

// The tests that a vector loop makes of each mbuf, as pairs of words ready to be loaded.
struct Sieve {
    using Words = std::array<uint64_t, 2>;

    // An mbuf's state is data_off, refcnt, nb_segs and port in one word, and ol_flags in the other.
    static constexpr size_t kStateAt = offsetof(rte_mbuf, data_off);
    static constexpr uint64_t kReferences = 0xffffULL << 16, kOneReference = 1ULL << 16;
    static constexpr uint64_t kSegments = 0xffffULL << 32, kOneSegment = 1ULL << 32;
    static_assert(offsetof(rte_mbuf, refcnt) == kStateAt + 2 &&
                  offsetof(rte_mbuf, nb_segs) == kStateAt + 4 &&
                  offsetof(rte_mbuf, ol_flags) == kStateAt + 8);
    Words state;
    Words state_mask;

    // Its segment is the address in one word, and the length with the key above it in the other.
    // Each may exceed `lowest` by `spans`. Both have the top bit flipped, for signed comparisons.
    Words key;
    Words lowest;
    Words spans;

    Words pool;     // in the second word
    bool one_pool;  // the application has promised it
};

// What a loop over mbufs found.
struct Tally {
    uint32_t count;
    uint32_t bytes;
    bool irregular;  // some are not plain
};

struct Habits {
    uint32_t longest_frame;
    PacketKind kind;
    KnownPlan known;
    alignas(16) Sieve sieve;  // passes packets of `kind`
};

}  // namespace strider
