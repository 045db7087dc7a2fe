// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/packet_plan.h"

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
        inner_l4 > plan.length + plan.tag_length) {
        return TxCounter::kBadHeaders;
    }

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

}  // namespace

Fault plan_tunnel(const Capabilities& nic, const rte_mbuf& packet, PacketPlan& plan) noexcept {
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

}  // namespace strider
