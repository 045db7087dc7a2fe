// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/settings.h"

#include <rte_ethdev.h>

#include <algorithm>

namespace strider {

SendSettings SendSettings::of(const Capabilities& nic, const Options& options, uint16_t queues) {
    SendSettings settings{.frame_overhead = kFrameOverhead};
    constexpr DoorbellFlush kFlushes[] = {DoorbellFlush::kAlways, DoorbellFlush::kNever,
                                          DoorbellFlush::kUnlessMoreFollows};
    settings.flush = kFlushes[options.sq_db_nc];

    const uint32_t least =
        options.txq_inline_min == kAutomatic ? nic.min_inline : options.txq_inline_min;
    if (least != 0) settings.min_inline = std::clamp(least, kFrameOverhead, kMaxSendInline);

    // As in net_mlx5, txq_inline_max=0 turns all optional inlining off.
    const bool inlining = queues >= options.txqs_min_inline && options.txq_inline_max != 0;
    settings.send_inline = std::clamp<uint32_t>(inlining ? options.txq_inline_max : 0,
                                                settings.min_inline, kMaxSendInline);

    if (nic.infiniband) {
        settings.style = SendStyle::kDatagram;
        settings.frame_overhead = RTE_ETHER_HDR_LEN;
        settings.send_inline = std::min<uint32_t>(settings.send_inline, kMaxDatagramInline);
    } else if (nic.enhanced_multi_packet && options.txq_mpw_en != 0 && least == 0) {
        settings.multi_packet_inline =
            inlining ? std::min(options.txq_inline_mpw, kMaxMultiPacketInline) : 0;
        settings.style = settings.multi_packet_inline != 0 ? SendStyle::kMultiPacketInline
                                                           : SendStyle::kMultiPacket;
    }
    return settings;
}

uint64_t send_offloads(const Capabilities& nic) {
    uint64_t offloads = RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    if (!nic.infiniband) offloads |= RTE_ETH_TX_OFFLOAD_VLAN_INSERT;
    if (!nic.checksums) return offloads;
    offloads |=
        RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
    if (nic.vxlan || nic.gre || nic.geneve || nic.software_parser_checksums) {
        offloads |= RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM;
    }
    if (nic.max_tso_payload == 0) return offloads;
    offloads |= RTE_ETH_TX_OFFLOAD_TCP_TSO;
    const bool any_tunnel = nic.software_parser_tso;
    if (any_tunnel || nic.vxlan) offloads |= RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO;
    if (any_tunnel || nic.gre) offloads |= RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO;
    if (any_tunnel || nic.geneve) offloads |= RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO;
    if (any_tunnel) offloads |= RTE_ETH_TX_OFFLOAD_IP_TNL_TSO | RTE_ETH_TX_OFFLOAD_UDP_TNL_TSO;
    return offloads;
}

}  // namespace strider
