// SPDX-License-Identifier: BSD-3-Clause
// What an mbuf asks of the NIC, or why it cannot be sent. Bursts and tx_prepare both judge by this.
#pragma once

#include <rte_mbuf.h>

#include <optional>

#include "drivers/net/strider/counters.h"
#include "drivers/net/strider/tx/settings.h"

namespace strider {

// The counter of the reason for which a packet is dropped.
using Fault = std::optional<TxCounter>;

constexpr uint64_t kChecksumFlags = RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK;
constexpr uint64_t kTunnelFlags = RTE_MBUF_F_TX_TUNNEL_MASK | RTE_MBUF_F_TX_OUTER_IP_CKSUM;
// Without these the frame would be wrong.
constexpr uint64_t kUnsupportedFlags = RTE_MBUF_F_TX_OUTER_UDP_CKSUM | RTE_MBUF_F_TX_UDP_SEG |
                                       RTE_MBUF_F_TX_SEC_OFFLOAD | RTE_MBUF_F_TX_MACSEC |
                                       RTE_MBUF_F_TX_QINQ;
// These make a packet's WQE unlike any other's.
constexpr uint64_t kOwnWqeFlags = RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_VLAN;
// Every flag that a burst heeds.
constexpr uint64_t kRequestFlags = kChecksumFlags | kTunnelFlags | kUnsupportedFlags | kOwnWqeFlags;

struct PacketPlan {
    Offloads offloads;
    uint32_t length;      // in the mbufs
    uint32_t tag_length;  // of a VLAN tag to insert, or 0
    uint32_t tso_header;  // in the mbufs; 0 without TSO
};

// Moves the checksums of `plan` to the inner headers, and calls on the software parser if need be.
Fault plan_tunnel(const Capabilities& nic, const rte_mbuf& packet, PacketPlan& plan) noexcept;

inline Fault plan_segmentation(const Capabilities& nic, const rte_mbuf& packet,
                               uint32_t longest_frame, PacketPlan& plan) {
    constexpr uint32_t kShortestIpOrTcp = 20;
    uint32_t header = packet.l2_len + packet.l3_len + packet.l4_len;
    uint32_t link_header = packet.l2_len;
    if (packet.ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) {
        header += packet.outer_l2_len + packet.outer_l3_len;
        link_header += packet.outer_l2_len;
    }
    if (nic.max_tso_payload == 0) return TxCounter::kUnsupportedOffload;
    if (link_header < kShortestFrame || packet.l3_len < kShortestIpOrTcp ||
        packet.l4_len < kShortestIpOrTcp || packet.tso_segsz == 0 || header > plan.length ||
        header + plan.tag_length > kMaxTsoHeader) {
        return TxCounter::kBadHeaders;
    }
    const uint32_t payload = plan.length - header;
    const uint32_t mss = std::min<uint32_t>(packet.tso_segsz, payload);
    if (payload > nic.max_tso_payload || header + plan.tag_length + mss > longest_frame) {
        return TxCounter::kBadLength;
    }
    plan.offloads.checksums |= Offloads::kL4;
    if (packet.ol_flags & RTE_MBUF_F_TX_IPV4) plan.offloads.checksums |= Offloads::kL3;
    // Without a payload there is nothing to segment, and the packet is sent as it is.
    plan.offloads.mss = Be16::of(mss);
    plan.tso_header = payload != 0 ? header : 0;
    return std::nullopt;
}

inline Fault plan_packet(const Capabilities& nic, const rte_mbuf& packet, uint32_t longest_frame,
                         PacketPlan& plan) {
    const uint64_t flags = packet.ol_flags;
    plan = {.length = packet.nb_segs == 1 ? packet.data_len : packet.pkt_len,
            .tag_length = flags & RTE_MBUF_F_TX_VLAN ? RTE_VLAN_HLEN : 0U};
    if (packet.nb_segs > kMaxSegments) return TxCounter::kTooManySegments;
    if (plan.length < kShortestFrame) return TxCounter::kBadLength;
    if ((flags & kUnsupportedFlags) ||
        (flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM) {
        return TxCounter::kUnsupportedOffload;
    }
    if (flags & RTE_MBUF_F_TX_IP_CKSUM) plan.offloads.checksums |= Offloads::kL3;
    if (flags & RTE_MBUF_F_TX_L4_MASK) plan.offloads.checksums |= Offloads::kL4;

    if (flags & RTE_MBUF_F_TX_TCP_SEG) {
        if (const Fault fault = plan_segmentation(nic, packet, longest_frame, plan)) return fault;
    } else if (plan.length > longest_frame - plan.tag_length) {
        return TxCounter::kBadLength;
    }
    if (flags & kTunnelFlags) [[unlikely]] {
        if (const Fault fault = plan_tunnel(nic, packet, plan)) return fault;
    }
    if (!nic.checksums && plan.offloads.checksums != 0) return TxCounter::kUnsupportedOffload;
    return std::nullopt;
}

}  // namespace strider
