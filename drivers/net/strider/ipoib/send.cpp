// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/ipoib/send.h"

#include <netinet/ip6.h>

#include "drivers/net/strider/ipoib/neighbour_messages.h"
#include "drivers/net/strider/tx/chain_writer.h"
#include "drivers/net/strider/tx/single_wqes.h"

namespace strider {
namespace {

constexpr uint32_t kEtherTypeAt = 2 * RTE_ETHER_ADDR_LEN;
constexpr uint32_t kDataAt = underlay_units(kIpoibHeaderBytes) * kUnitBytes;
constexpr uint32_t kPlainBytes = kDataAt + sizeof(PointerSegment);

// One unit of a WQE, in a vector register.
using Unit [[gnu::vector_size(kUnitBytes)]] = uint64_t;

// IPv4, or IPv6 that cannot be a neighbour message.
bool is_plain_ip(const std::byte* frame, uint32_t length, Be16 type) {
    if (type == Be16::of(RTE_ETHER_TYPE_IPV4)) [[likely]]
        return length > RTE_ETHER_HDR_LEN;
    return type == Be16::of(RTE_ETHER_TYPE_IPV6) && length >= RTE_ETHER_HDR_LEN + sizeof(ip6_hdr) &&
           frame[RTE_ETHER_HDR_LEN + offsetof(ip6_hdr, ip6_nxt)] != std::byte{IPPROTO_ICMPV6};
}

// The destination of the last packet, and the one unit of its address vector that is not zero.
class LastPeer {
public:
    LastPeer(const Fabric& fabric, Partition partition) : fabric_(fabric), partition_(partition) {}

    // False unless the frame is for a peer.
    bool follow(const std::byte* frame) {
        const uint64_t mac = load_from<uint64_t>(frame) << 16;
        if (mac == mac_) [[likely]]
            return true;
        const std::optional<Peer> peer = Peer::of(frame);
        if (!peer) return false;
        mac_ = mac;
        const AddressVector address = fabric_.address_of(*peer, partition_);
        unit_ = Unit{address.qkey.wire, address.size_qpn.wire | uint64_t{address.rate_level} << 32 |
                                            uint64_t{address.lid.wire} << 48};
        return true;
    }

    Unit unit() const { return unit_; }

private:
    const Fabric& fabric_;
    const Partition partition_;
    uint64_t mac_ = 1;  // no frame's
    Unit unit_{};
};

// The hot loop: a run of IP packets to peers. Like those of Ethernet it calls nothing, and stops at
// the first packet that is unusual or meets the end of the ring.
template <bool kInline>
[[gnu::noinline, gnu::flatten]] uint32_t send_to_peers(TxQueue& queue, Partition partition,
                                                       rte_mbuf** packets, uint32_t count) {
    Stretch stretch(queue.ring);
    count = std::min(
        {count, kLongestRun, queue.held.room(), uint32_t(stretch.room_bytes() / kPlainBytes)});
    const SafeStarts starts(queue.keys.last, queue.habits.longest_frame);
    const auto offloads = load_from<uint64_t>(&queue.habits.kind.offloads);
    LastPeer peer(*queue.fabric, partition);
    rte_mbuf** held = queue.held.open();
    PlainCheck plain;
    uint32_t bytes = 0;

    size_t next = 0;
    for (; next != count && continues_run(queue.habits, *packets[next]); ++next) {
        rte_mbuf& packet = *packets[next];
        const auto* frame = rte_pktmbuf_mtod(&packet, const std::byte*);
        const uint32_t length = packet.data_len;
        const uint32_t rest = length - RTE_ETHER_HDR_LEN;
        const auto type = load_from<Be16>(frame + kEtherTypeAt);
        const bool whole = kInline && length <= queue.settings.send_inline;
        if (!is_plain_ip(frame, length, type) || !peer.follow(frame)) break;
        if (!whole && !starts.include(uintptr_t(frame))) break;
        if (kInline &&
            kDataAt + (whole ? inline_units(rest) : 1) * kUnitBytes > stretch.room_bytes())
            break;
        plain.note(packet, queue.held.pool);
        bytes += length;
        held[next] = &packet;

        std::byte* wqe = stretch.body() - sizeof(ControlSegment);
        constexpr uint64_t kInlineLength = Be64::of(kIpoibHeaderBytes << 16).wire;
        store_at(stretch.body(), peer.unit());
        for (uint32_t at = 2 * kUnitBytes; at != kUnderlayEthernetAt; at += kUnitBytes)
            store_at(wqe + at, Unit{});
        store_at(wqe + kUnderlayEthernetAt, offloads);
        store_at(wqe + kUnderlayEthernetAt + sizeof offloads,
                 kInlineLength | uint64_t{type.wire} << 48);
        store_at(underlay_header(wqe) + sizeof type, Be16{});
        const std::byte* payload = frame + RTE_ETHER_HDR_LEN;
        stretch.append(
            whole ? write_inline(wqe + kDataAt, payload, rest)
                  : write_pointer(wqe + kDataAt, uintptr_t(payload), rest, queue.keys.last.lkey),
            WqeOpcode::kSend);
    }
    if (next == 0) return 0;
    stretch.commit(queue.ring);
    return hold_run(queue, {uint32_t(next), bytes, plain.failed()}, *packets[0]);
}

Fault find_address(Fabric& fabric, const FrameHead& head, AddressVector& to) {
    const MacAddress mac = head.destination();
    if (const std::optional<Peer> peer = Peer::of(mac.data())) {
        const Partition partition = fabric.partition.load(std::memory_order_relaxed);
        to = fabric.address_of(*peer, partition);
        return partition.known ? Fault{} : TxCounter::kUnresolved;
    }
    // A MAC address holds only a part of its group's address.
    const bool broadcast = mac == group_mac(fabric.broadcast_gid);
    const std::optional<IpAddress> group = broadcast ? kIpv4Broadcast : head.ip_destination();
    if (!broadcast && ((mac[0] & RTE_ETHER_GROUP_ADDR) == 0 || !group || !group->is_multicast())) {
        uint64_t noted = uint64_t{1} << 63;
        std::memcpy(&noted, mac.data(), mac.size());
        fabric.bad_destination.store(noted, std::memory_order_relaxed);
        return TxCounter::kBadAddress;
    }
    const std::optional<AddressVector> address = fabric.address_of(*group);
    if (!address) return TxCounter::kUnresolved;
    to = *address;
    return std::nullopt;
}

// Why the packet is not for the wire, or else where it goes.
Fault route(TxQueue& queue, const FrameHead& head, AddressVector& to) {
    if (is_vlan_tag(Be16::of(head.ether_type()))) return TxCounter::kUnsupportedOffload;
    if (!head.is_neighbour_message()) return find_address(*queue.fabric, head, to);
    const std::optional<NeighbourQuery> query = head.query();
    const bool lost = query && !queue.fabric->questions.post(*query);
    return lost ? TxCounter::kUnresolved : TxCounter::kNeighbourMessages;
}

// The WQE of any packet. As in libmlx5 and the kernel, its Ethernet segment holds only headers.
class DatagramWqe {
public:
    DatagramWqe(TxQueue& queue, rte_mbuf& packet, const PacketPlan& plan)
        : queue_(queue), packet_(packet), plan_(plan) {}

    bool fits() const {
        return queue_.has_room(most_units_) && packet_.nb_segs <= queue_.held.room();
    }

    Fault write(const AddressVector& to, uint16_t ether_type) {
        SpareWqe spare;
        const Draft wqe = queue_.ring.open(most_units_, spare);
        std::byte* end = write_underlay(wqe.start, to, plan_.offloads, header_);
        std::byte* header = underlay_header(wqe.start);
        store_at(header, Be32::of(uint32_t{ether_type} << 16));
        ChainWriter chain(queue_, packet_);
        if (!chain.copy(nullptr, RTE_ETHER_HDR_LEN) ||
            !chain.copy(header + kIpoibHeaderBytes, header_ - kIpoibHeaderBytes) ||
            (whole_ && !chain.copy(end + kInlineDataOffset, rest_))) {
            return TxCounter::kBadLength;
        }
        if (whole_) end = write_inline_length(end, rest_);
        if (const Fault fault = chain.point(end, whole_ ? 0 : rest_)) return fault;

        queue_.ring.close(wqe, end, segmented_ ? WqeOpcode::kTso : WqeOpcode::kSend,
                          Report::kFirstError);
        const uint64_t frames = plan_.frames_of(length_of(packet_));
        queue_.count_sent(frames, frames * frame_header_ + rest_);
        chain.finish();
        return std::nullopt;
    }

private:
    TxQueue& queue_;
    rte_mbuf& packet_;
    const PacketPlan& plan_;
    const bool segmented_ = plan_.tso_header != 0;
    const uint32_t frame_header_ = segmented_ ? plan_.tso_header : RTE_ETHER_HDR_LEN;
    const uint32_t header_ = frame_header_ - kFrameBytesNotSent;
    const uint32_t rest_ = length_of(packet_) - frame_header_;
    const bool whole_ =
        !segmented_ && rest_ != 0 && length_of(packet_) <= queue_.settings.send_inline;
    const uint32_t most_units_ =
        underlay_units(header_) + (whole_ ? inline_units(rest_) : packet_.nb_segs);
};

// Sends any packet, or drops and counts it. False if the queue has no room; then nothing changed.
[[gnu::noinline]] bool send_any(TxQueue& queue, rte_mbuf& packet) {
    PacketPlan plan;
    Fault fault = plan_datagram(queue, packet, plan);
    if (!fault) {
        DatagramWqe wqe(queue, packet, plan);
        if (!wqe.fits()) return false;
        const FrameHead head(packet);
        AddressVector to;
        fault = route(queue, head, to);
        if (!fault) fault = wqe.write(to, head.ether_type());
    }
    if (fault) queue.drop(&packet, *fault);
    return true;
}

}  // namespace

Fault plan_datagram(const TxQueue& queue, const rte_mbuf& packet, PacketPlan& plan) noexcept {
    if (packet.nb_segs > kMaxDatagramSegments) return TxCounter::kTooManySegments;
    if (packet.ol_flags & RTE_MBUF_F_TX_VLAN) return TxCounter::kUnsupportedOffload;
    return plan_packet(*queue.nic, packet, queue.longest_frame(), plan);
}

uint16_t send_datagrams(TxQueue& queue, rte_mbuf** packets, uint16_t count,
                        std::byte* doorbell_register) noexcept {
    if (!queue.begin_burst()) return 0;
    const Partition partition = queue.fabric->partition.load(std::memory_order_relaxed);
    uint32_t taken = 0;
    while (taken != count) {
        uint32_t run = 0;
        if (partition.known && can_lead_run(queue, *packets[taken])) {
            const auto loop =
                queue.settings.send_inline != 0 ? send_to_peers<true> : send_to_peers<false>;
            run = loop(queue, partition, packets + taken, count - taken);
        }
        if (run == 0 && !send_any(queue, *packets[taken])) break;
        taken += std::max(run, 1U);
    }
    queue.end_burst(doorbell_register, taken, count);
    return taken;
}

}  // namespace strider
