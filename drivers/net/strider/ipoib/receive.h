// SPDX-License-Identifier: BSD-3-Clause
// The per-packet loop of receive on InfiniBand: each datagram gets an Ethernet header, in the room
// that the NIC left for a GRH.
#pragma once

#include "drivers/net/strider/ipoib/fabric.h"
#include "drivers/net/strider/rx/scalar_loops.h"

namespace strider {

// From the start of what the NIC writes to the start of the frame.
constexpr uint32_t kFrameOffset = kReceivedHeaderBytes - RTE_ETHER_HDR_LEN;

// The packet_type of what receive_datagrams() then takes out again.
constexpr uint32_t kUnwantedPacket = ~0U;

struct DatagramLoops : ScalarLoops {
    static Decoded decode(const Decoder& decoder, PlainRun run, Delivery to) {
        const Decoded done = ScalarLoops::decode(decoder, run, to);
        Fabric& fabric = *decoder.fabric;
        const Peer own = fabric.own();
        for (uint32_t i = 0; i < done.packets; ++i) {
            rte_mbuf& packet = *to.packets[i];
            // Where Ethernet has a flow tag, this link has a QPN.
            packet.ol_flags &= ~(RTE_MBUF_F_RX_FDIR | RTE_MBUF_F_RX_FDIR_ID);
            if (!write_header(fabric, own, run.cqes[i], packet)) [[unlikely]]
                packet.packet_type = kUnwantedPacket;
        }
        return done;
    }

private:
    static bool write_header(Fabric& fabric, Peer own, const Cqe& cqe, rte_mbuf& packet) {
        constexpr uint32_t kHasGrh = 0x3000'0000;
        auto* frame = rte_pktmbuf_mtod(&packet, std::byte*);
        const std::byte* grh = frame - kFrameOffset;
        const uint32_t origin = cqe.flags_source_qpn.host();
        const Peer sender{origin & 0xffffff, cqe.source_lid.host()};
        MacAddress destination = own.mac();

        if ((origin & kHasGrh) != 0 && grh[offsetof(ibv_grh, dgid)] == std::byte{0xff}) {
            const auto group = load_from<Gid>(grh + offsetof(ibv_grh, dgid));
            const auto source = load_from<Gid>(grh + offsetof(ibv_grh, sgid));
            // The NIC hands a port its own multicasts, and rules for groups know no P_Key.
            if (sender.qpn == own.qpn && source == fabric.own_gid) return false;
            if (pkey_of(group) != pkey_of(fabric.broadcast_gid)) return false;
            destination = group_mac(group);
        } else if (fabric.learns_levels) {
            fabric.peers.learn_from_packet(sender.lid, origin >> 24 & 0xf);
        }
        const auto type = load_from<Be16>(grh + kGrhBytes);
        store_at(frame, destination);
        store_at(frame + RTE_ETHER_ADDR_LEN, sender.mac());
        store_at(frame + 2 * RTE_ETHER_ADDR_LEN, type);
        return packet.pkt_len >= RTE_ETHER_HDR_LEN;
    }
};

struct RxQueue;

// Whether the queue's next burst has answers of the driver's own to deliver.
bool has_answers(const RxQueue& queue) noexcept;

// The burst function of an InfiniBand port: receive_burst(), with the driver's own answers added.
uint16_t receive_datagrams(void* queue, rte_mbuf** packets, uint16_t room) noexcept;

}  // namespace strider
