// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/packet_plan.h"

#include <algorithm>

namespace strider {
namespace {

bool nic_parses(const Capabilities& nic, uint64_t tunnel) {
    return (tunnel == RTE_MBUF_F_TX_TUNNEL_VXLAN && nic.vxlan) ||
           (tunnel == RTE_MBUF_F_TX_TUNNEL_GRE && nic.gre) ||
           (tunnel == RTE_MBUF_F_TX_TUNNEL_GENEVE && nic.geneve);
}

bool runs_over_udp(uint64_t tunnel) {
    return tunnel != RTE_MBUF_F_TX_TUNNEL_GRE && tunnel != RTE_MBUF_F_TX_TUNNEL_IPIP &&
           tunnel != RTE_MBUF_F_TX_TUNNEL_IP;
}

// Before ConnectX-5 one offset turns the NIC's own parser off, so both L3 offsets are always given.
Fault describe_headers(const rte_mbuf& packet, PacketPlan& plan) {
    const uint64_t flags = packet.ol_flags;
    const uint32_t outer_l3 = packet.outer_l2_len + plan.tag_length;
    const uint32_t outer_l4 = outer_l3 + packet.outer_l3_len;
    const uint32_t inner_l3 = outer_l4 + packet.l2_len;
    const uint32_t inner_l4 = inner_l3 + packet.l3_len;
    if (packet.outer_l2_len < kShortestFrame || packet.outer_l3_len == 0 || packet.l3_len == 0 ||
        (outer_l3 | outer_l4 | inner_l3 | inner_l4) % 2 != 0 || inner_l4 / 2 > UINT8_MAX ||
        inner_l4 > length_of(packet) + plan.tag_length) {
        return TxCounter::kBadHeaders;
    }

    plan.lengths.min = std::max(plan.lengths.min, inner_l4 - plan.tag_length);
    Offloads& offloads = plan.offloads;
    offloads.outer_l3 = outer_l3 / 2;
    offloads.inner_l3 = inner_l3 / 2;
    if (flags & RTE_MBUF_F_TX_OUTER_IPV6) offloads.parser_flags |= Offloads::kOuterIpv6;
    if (flags & RTE_MBUF_F_TX_IPV6) offloads.parser_flags |= Offloads::kInnerIpv6;
    if (runs_over_udp(flags & RTE_MBUF_F_TX_TUNNEL_MASK)) {
        offloads.outer_l4 = outer_l4 / 2;
        offloads.parser_flags |= Offloads::kOuterUdp;
    }
    if (offloads.checksums & Offloads::kInnerL4) offloads.inner_l4 = inner_l4 / 2;
    if ((flags & (RTE_MBUF_F_TX_L4_MASK | RTE_MBUF_F_TX_TCP_SEG)) == RTE_MBUF_F_TX_UDP_CKSUM) {
        offloads.parser_flags |= Offloads::kInnerUdp;
    }
    return std::nullopt;
}

// Moves the checksums to the inner headers, and calls on the software parser if need be.
Fault plan_tunnel(const Capabilities& nic, const rte_mbuf& packet, PacketPlan& plan) {
    const uint64_t flags = packet.ol_flags;
    const uint64_t tunnel = flags & RTE_MBUF_F_TX_TUNNEL_MASK;
    const bool segmented = plan.tso_header != 0;
    const uint8_t asked = plan.offloads.checksums;

    uint8_t& checksums = plan.offloads.checksums;
    checksums = (asked & Offloads::kL3 ? Offloads::kInnerL3 : 0) |
                (asked & Offloads::kL4 ? Offloads::kInnerL4 : 0);
    if ((flags & RTE_MBUF_F_TX_OUTER_IP_CKSUM) ||
        (segmented && (flags & RTE_MBUF_F_TX_OUTER_IPV4))) {
        checksums |= Offloads::kL3;
    }
    if (asked == 0 || nic_parses(nic, tunnel)) return std::nullopt;

    const bool has_parser = segmented ? nic.software_parser_tso : nic.software_parser_checksums;
    if (!has_parser || tunnel == 0 || tunnel == RTE_MBUF_F_TX_TUNNEL_ESP) {
        return TxCounter::kUnsupportedOffload;
    }
    return describe_headers(packet, plan);
}

Fault plan_segmentation(const Capabilities& nic, const rte_mbuf& packet, PacketPlan& plan) {
    constexpr uint32_t kShortestIpOrTcp = 20;
    const uint32_t length = length_of(packet);
    uint32_t header = packet.l2_len + packet.l3_len + packet.l4_len;
    uint32_t link_header = packet.l2_len;
    if (packet.ol_flags & RTE_MBUF_F_TX_TUNNEL_MASK) {
        header += packet.outer_l2_len + packet.outer_l3_len;
        link_header += packet.outer_l2_len;
    }
    if (nic.max_tso_payload == 0) return TxCounter::kUnsupportedOffload;
    if (link_header < kShortestFrame || packet.l3_len < kShortestIpOrTcp ||
        packet.l4_len < kShortestIpOrTcp || packet.tso_segsz == 0 || header > length ||
        header + plan.tag_length > kMaxTsoHeader) {
        return TxCounter::kBadHeaders;
    }
    plan.offloads.checksums |= Offloads::kL4;
    if (packet.ol_flags & RTE_MBUF_F_TX_IPV4) plan.offloads.checksums |= Offloads::kL3;

    // Without a payload, or with segments too long for the link, it can only go as one frame.
    if (length == header || header + packet.tso_segsz > plan.lengths.max) {
        plan.lengths = {header, std::min(plan.lengths.max, length)};
        return std::nullopt;
    }
    plan.offloads.mss = Be16::of(packet.tso_segsz);
    plan.tso_header = header;
    plan.lengths = {header + 1, header + nic.max_tso_payload};
    return std::nullopt;
}

}  // namespace

Fault plan_packet(const Capabilities& nic, const rte_mbuf& packet, uint32_t longest_frame,
                  PacketPlan& plan) noexcept {
    const uint64_t flags = packet.ol_flags;
    const uint32_t tag_length = flags & RTE_MBUF_F_TX_VLAN ? RTE_VLAN_HLEN : 0;
    plan = {.tag_length = tag_length, .lengths = {kShortestFrame, longest_frame - tag_length}};
    if (packet.nb_segs == 0) return TxCounter::kBadLength;
    if (packet.nb_segs > kMaxSegments) return TxCounter::kTooManySegments;
    if ((flags & kUnsupportedFlags) ||
        (flags & RTE_MBUF_F_TX_L4_MASK) == RTE_MBUF_F_TX_SCTP_CKSUM) {
        return TxCounter::kUnsupportedOffload;
    }
    if (flags & RTE_MBUF_F_TX_IP_CKSUM) plan.offloads.checksums |= Offloads::kL3;
    if (flags & RTE_MBUF_F_TX_L4_MASK) plan.offloads.checksums |= Offloads::kL4;
    if (flags & RTE_MBUF_F_TX_TCP_SEG) {
        if (const Fault fault = plan_segmentation(nic, packet, plan)) return fault;
    }
    if (flags & kTunnelFlags) {
        if (const Fault fault = plan_tunnel(nic, packet, plan)) return fault;
    }
    if (!nic.checksums && plan.offloads.checksums != 0) return TxCounter::kUnsupportedOffload;
    if (!plan.lengths.holds(length_of(packet))) return TxCounter::kBadLength;
    return std::nullopt;
}

}  // namespace strider
