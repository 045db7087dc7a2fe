// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/general_send.h"

namespace strider {
namespace {

constexpr uint32_t kAddressBytes = 2 * RTE_ETHER_ADDR_LEN;

// With every VLAN tag, as far as any WQE has room for them.
uint32_t link_header_length(const rte_mbuf& packet) {
    uint32_t length = kShortestFrame;
    for (; length + 2 * RTE_VLAN_HLEN <= kMaxTsoHeader; length += RTE_VLAN_HLEN) {
        Be16 copy;
        const void* type = rte_pktmbuf_read(&packet, length - sizeof copy, sizeof copy, &copy);
        if (type == nullptr || !is_vlan_tag(load_from<Be16>(type))) break;
    }
    return length;
}

// How many of the packet's own bytes go into the Ethernet segment.
uint32_t inlined_length(const SendSettings& settings, const rte_mbuf& packet,
                        const PacketPlan& plan) {
    if (plan.tso_header != 0) return plan.tso_header;
    if (plan.length + plan.tag_length <= settings.send_inline) return plan.length;
    if (settings.min_inline == 0) return plan.tag_length != 0 ? kShortestFrame : 0;
    const uint32_t beside_pointers = kMaxSendInline - packet.nb_segs * kUnitBytes;
    const uint32_t wanted = std::min<uint32_t>(settings.min_inline, beside_pointers);
    return std::min(plan.length, std::max(wanted - plan.tag_length, link_header_length(packet)));
}

// The frame was copied one tag's length after `frame`.
void insert_tag(std::byte* frame, uint16_t tci) {
    std::memmove(frame, frame + RTE_VLAN_HLEN, kAddressBytes);
    store_at(frame + kAddressBytes, Be32::of(uint32_t{RTE_ETHER_TYPE_VLAN} << 16 | tci));
}

}  // namespace

bool send_general(TxQueue& queue, rte_mbuf* packet) noexcept {
    PacketPlan plan;
    if (const Fault fault = plan_packet(*queue.nic, *packet, queue.longest_frame(), plan)) {
        queue.drop(packet, *fault);
        return true;
    }
    const uint32_t inlined = inlined_length(queue.settings, *packet, plan);
    const uint32_t header = inlined + plan.tag_length;
    const uint32_t rest = plan.length - inlined;
    const uint32_t most_units = 1 + ethernet_units(header) + (rest != 0 ? packet->nb_segs : 0);
    if (!queue.has_room(most_units) || packet->nb_segs > queue.held.room()) return false;

    SpareWqe spare;
    std::byte* wqe = queue.ring.open(most_units, spare);
    std::byte* frame = wqe + kUnitBytes + kInlineHeaderOffset;
    std::byte* end = write_ethernet(wqe + kUnitBytes, plan.offloads, header);
    ChainWriter chain(queue, packet);
    Fault fault = TxCounter::kBadLength;
    if (chain.copy(frame + plan.tag_length, inlined)) fault = chain.point(end, rest);
    if (fault) [[unlikely]] {
        queue.drop(packet, *fault);
        return true;
    }
    if (plan.tag_length != 0) insert_tag(frame, packet->vlan_tci);

    const bool segmented = plan.tso_header != 0;
    queue.ring.close(wqe, end, segmented ? WqeOpcode::kTso : WqeOpcode::kSend, Report::kFirstError);
    const uint32_t frames = segmented ? (rest - 1) / plan.offloads.mss.host() + 1 : 1;
    queue.count_sent(frames, uint64_t{frames} * header + rest);
    if (rest == 0) {
        free_segments(queue.held.open(), packet->nb_segs);
    } else {
        queue.held.close(chain.held_end(), false);
    }
    return true;
}

}  // namespace strider
