// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/burst.h"

#include <rte_cpuflags.h>
#include <rte_vect.h>

#include "drivers/net/strider/tx/run.h"
#ifdef __x86_64__
#include "drivers/net/strider/tx/pointers_avx2.h"
#endif

namespace strider {
namespace {

// Leaves every pointer segment to the scalar loop.
struct NoVectors {
    static std::byte* write(Run&, std::byte* at, size_t) { return at; }
};

// One enhanced multi-packet WQE. Gives the packets taken, which may be none.
template <class Vectors, bool kInline>
uint32_t send_multi_packet(TxQueue& queue, rte_mbuf** packets, uint32_t count) {
    if (!queue.has_room(kUnitsPerBlock)) return 0;
    const uint32_t most_units = std::min(kMaxWqeUnits, (queue.ring.room() - 1) * kUnitsPerBlock);
    Run run(queue, packets, kInline ? count : std::min(count, most_units - 2));
    SpareWqe spare;
    std::byte* const wqe = queue.ring.open(most_units, spare);
    std::byte* const limit = wqe + most_units * kUnitBytes;
    std::byte* at = write_ethernet(wqe + kUnitBytes, queue.kind.offloads, 0);
    rte_mbuf* copied[kLongestRun];
    rte_mbuf** copied_end = copied;
    const uint32_t inline_limit = queue.settings.multi_packet_inline;

    if constexpr (!kInline) at = Vectors::write(run, at, run.end - run.next);
    while (run.next != run.end && run.admits(**run.next)) {
        rte_mbuf* packet = *run.next;
        const uint32_t length = packet->data_len;
        const uintptr_t address = data_address(*packet);
        if (kInline && length <= inline_limit) {
            if (at + inline_units(length) * kUnitBytes > limit) break;
            at = write_inline(at, reinterpret_cast<const void*>(address), length);
            *copied_end++ = packet;
        } else {
            if ((kInline && at == limit) || !queue.keys.reach(address, length)) break;
            at = write_pointer(at, address, length, queue.keys.last.lkey);
            *run.held++ = packet;
        }
        run.take(*packet, length);
    }
    if (run.next == run.first) return 0;
    queue.ring.close(wqe, at, WqeOpcode::kMultiPacket, Report::kFirstError);
    return run.finish(copied, copied_end);
}

// A SEND for each packet.
uint32_t send_singles(TxQueue& queue, rte_mbuf** packets, uint32_t count) {
    Run run(queue, packets, count);
    SpareWqe spare;
    rte_mbuf* copied[kLongestRun];
    rte_mbuf** copied_end = copied;
    const SendSettings settings = queue.settings;

    while (run.next != run.end && run.admits(**run.next)) {
        rte_mbuf* packet = *run.next;
        const uint32_t length = packet->data_len;
        const auto* frame = rte_pktmbuf_mtod(packet, const std::byte*);
        const bool whole = length <= settings.send_inline;
        const uint32_t inlined = whole ? length : settings.min_inline;
        const uintptr_t rest = data_address(*packet) + inlined;
        const uint32_t units = 1 + ethernet_units(inlined) + (whole ? 0 : 1);
        if (units > kMaxWqeUnits || !queue.has_room(units)) break;
        if (!whole) {
            // With a second tag the L2 header is longer than the usual minimum.
            if (inlined != 0 && is_vlan_tag(load_from<Be16>(frame + kFrameOverhead - 2))) break;
            if (!queue.keys.reach(rest, length - inlined)) break;
        }

        std::byte* wqe = queue.ring.open(units, spare);
        std::byte* at = write_ethernet(wqe + kUnitBytes, queue.kind.offloads, inlined);
        if (inlined != 0) copy_short(wqe + kUnitBytes + kInlineHeaderOffset, frame, inlined);
        if (whole) {
            *copied_end++ = packet;
        } else {
            at = write_pointer(at, rest, length - inlined, queue.keys.last.lkey);
            *run.held++ = packet;
        }
        queue.ring.close(wqe, at, WqeOpcode::kSend, Report::kFirstError);
        run.take(*packet, length);
    }
    return run.finish(copied, copied_end);
}

// Runs of ordinary packets go through the hot loops, and whatever ends a run goes alone.
template <class Vectors, SendStyle kStyle>
uint16_t send_burst(TxQueue& queue, rte_mbuf** packets, uint32_t count,
                    std::byte* doorbell_register) {
    if (!queue.begin_burst()) return 0;
    uint32_t taken = 0;
    while (taken != count) {
        uint32_t run = 0;
        if (can_lead_run(queue, *packets[taken])) {
            constexpr bool kInline = kStyle == SendStyle::kMultiPacketInline;
            run = kStyle == SendStyle::kSingle || count == 1
                      ? send_singles(queue, packets + taken, count - taken)
                      : send_multi_packet<Vectors, kInline>(queue, packets + taken, count - taken);
        }
        if (run == 0 && !send_general(queue, packets[taken])) break;
        taken += std::max(run, 1U);
    }
    queue.end_burst(doorbell_register, taken, count);
    return taken;
}

template <SendStyle kStyle>
[[gnu::flatten, gnu::noinline]] uint16_t scalar_burst(TxQueue& queue, rte_mbuf** packets,
                                                      uint16_t count,
                                                      std::byte* doorbell_register) noexcept {
    return send_burst<NoVectors, kStyle>(queue, packets, count, doorbell_register);
}

template <auto Burst>
constexpr BurstFunction function_of(const char* name) {
    return {[](void* opaque, rte_mbuf** packets, uint16_t count) {
                auto& queue = *static_cast<TxQueue*>(opaque);
                return Burst(queue, packets, count, queue.primary_register);
            },
            Burst, name};
}

// In the order of SendStyle.
constexpr BurstFunction kScalarBursts[] = {
    function_of<scalar_burst<SendStyle::kSingle>>("Scalar SEND"),
    function_of<scalar_burst<SendStyle::kMultiPacket>>("Scalar eMPW"),
    function_of<scalar_burst<SendStyle::kMultiPacketInline>>("Scalar eMPW inline"),
};

#ifdef __x86_64__
template <SendStyle kStyle>
[[gnu::flatten, gnu::noinline, gnu::target("avx2")]] uint16_t avx2_burst(
    TxQueue& queue, rte_mbuf** packets, uint16_t count, std::byte* doorbell_register) noexcept {
    return send_burst<PointersAvx2, kStyle>(queue, packets, count, doorbell_register);
}

constexpr BurstFunction kAvx2Bursts[] = {
    kScalarBursts[0],
    function_of<avx2_burst<SendStyle::kMultiPacket>>("Vector AVX2 eMPW"),
    function_of<avx2_burst<SendStyle::kMultiPacketInline>>("Vector AVX2 eMPW inline"),
};
#endif

}  // namespace

const BurstFunction& burst_function(SendStyle style) {
#ifdef __x86_64__
    static const bool has_avx2 = rte_cpu_get_flag_enabled(RTE_CPUFLAG_AVX2) > 0;
    if (has_avx2 && rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256) {
        return kAvx2Bursts[static_cast<size_t>(style)];
    }
#endif
    return kScalarBursts[static_cast<size_t>(style)];
}

PacketKind plain_kind() {
    return {.mask = kRequestFlags};
}

[[gnu::noinline]] bool learn_kind(TxQueue& queue, const rte_mbuf& packet) noexcept {
    PacketPlan plan;
    if (plan_packet(*queue.nic, packet, queue.longest_frame(), plan)) return false;
    if (plan.offloads.outer_l3 != 0) return false;  // the parser's offsets are each packet's own
    // TCP and UDP ask the same of the NIC, and differ in one bit.
    const uint64_t either = packet.ol_flags & RTE_MBUF_F_TX_L4_MASK
                                ? RTE_MBUF_F_TX_TCP_CKSUM ^ RTE_MBUF_F_TX_UDP_CKSUM
                                : 0;
    const uint64_t mask = kRequestFlags & ~either;
    queue.kind = {mask, packet.ol_flags & mask, plan.offloads};
    return true;
}

}  // namespace strider
