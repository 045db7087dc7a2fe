// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/tx/burst.h"

#include <rte_cpuflags.h>
#include <rte_vect.h>

#include "drivers/net/strider/ipoib/peer_loop.h"
#include "drivers/net/strider/tx/chain_loop.h"

namespace strider {
namespace {

template <class Isa, SendStyle kStyle>
uint32_t send_run(TxQueue& queue, rte_mbuf** packets, uint32_t count) {
    const SendSettings& settings = queue.settings;
    if constexpr (kStyle == SendStyle::kSingle) {
        if (settings.send_inline == 0)
            return Isa::template apart<send_singles<0>>(&queue, packets, count);
        if (settings.send_inline == kFrameOverhead && settings.min_inline == kFrameOverhead) {
            return Isa::template apart<send_singles<kFrameOverhead>>(&queue, packets, count);
        }
        return Isa::template apart<send_inlined_singles<Isa>>(&queue, packets, count);
    } else if constexpr (kStyle == SendStyle::kMultiPacketInline) {
        if (count == 1) return send_inlined_singles<Isa>(&queue, packets, 1);
        return Isa::template apart<send_inline<Isa>>(&queue, packets, count);
    } else {
        if (count != 1) return send_pointers<Isa>(queue, packets, count);
        return settings.send_inline == 0 ? send_singles<0>(&queue, packets, 1) : 0;
    }
}

// Runs of ordinary packets go through the hot loops, and whatever ends a run goes alone.
template <class Isa, SendStyle kStyle>
uint16_t send_burst(TxQueue* owner, rte_mbuf** packets, uint32_t count,
                    std::byte* doorbell_register) {
    TxQueue& queue = *owner;
    if (!queue.begin_burst<Isa::kVectorBytes>()) return 0;
    uint32_t taken = 0;
    while (taken != count) {
        uint32_t sent = 0;
        const rte_mbuf& leader = *packets[taken];
        if constexpr (kStyle == SendStyle::kDatagram) {
            sent = send_to_peers<Isa>(queue, packets + taken, count - taken);
        } else if (can_lead_run(queue, leader)) {
            sent = send_run<Isa, kStyle>(queue, packets + taken, count - taken);
        } else if (queue.habits.known.suits(leader, leader.pkt_len)) {
            sent = ChainLoop<Isa>::send(queue, packets + taken, count - taken);
        }
        constexpr auto kSendAny = kStyle == SendStyle::kDatagram ? send_datagram : send_general;
        if (sent == 0) sent = kSendAny(queue, packets[taken]);
        if (sent == 0) break;
        taken += sent;
    }
    queue.end_burst(doorbell_register, taken, count);
    return taken;
}

// Knowing the count spares a lone packet every loop, and the stack frame that vectors need.
uint16_t send_lone(TxQueue* queue, rte_mbuf** packet, std::byte* doorbell_register) {
    return send_burst<Scalar, SendStyle::kMultiPacket>(queue, packet, 1, doorbell_register);
}

template <class Isa, SendStyle kStyle>
uint16_t through_register(TxQueue& queue, rte_mbuf** packets, uint16_t count,
                          std::byte* doorbell_register) noexcept {
    if (kStyle == SendStyle::kMultiPacket && count == 1)
        return Scalar::apart<send_lone>(&queue, packets, doorbell_register);
    return Isa::template apart<send_burst<Isa, kStyle>>(&queue, packets, uint32_t{count},
                                                        doorbell_register);
}

template <class Isa, SendStyle kStyle>
uint16_t in_primary(void* opaque, rte_mbuf** packets, uint16_t count) {
    auto& queue = *static_cast<TxQueue*>(opaque);
    return through_register<Isa, kStyle>(queue, packets, count, queue.primary_register);
}

template <class Isa, SendStyle kStyle>
constexpr BurstFunction function_of(const char* name) {
    return {in_primary<Isa, kStyle>, through_register<Isa, kStyle>, name};
}

// In the order of SendStyle.
constexpr BurstFunction kScalarBursts[] = {
    function_of<Scalar, SendStyle::kSingle>("Scalar SEND"),
    function_of<Scalar, SendStyle::kMultiPacket>("Scalar eMPW"),
    function_of<Scalar, SendStyle::kMultiPacketInline>("Scalar eMPW inline"),
    function_of<Scalar, SendStyle::kDatagram>("Scalar IPoIB"),
};

#ifdef __x86_64__
constexpr BurstFunction kAvx2Bursts[] = {
    function_of<Avx2, SendStyle::kSingle>("AVX2 SEND"),
    function_of<Avx2, SendStyle::kMultiPacket>("Vector AVX2 eMPW"),
    function_of<Avx2, SendStyle::kMultiPacketInline>("Vector AVX2 eMPW inline"),
    function_of<Avx2, SendStyle::kDatagram>("Vector AVX2 IPoIB"),
};

bool cpu_has_avx2() {
    constexpr std::array kFlags{RTE_CPUFLAG_AVX2, RTE_CPUFLAG_BMI1, RTE_CPUFLAG_BMI2,
                                RTE_CPUFLAG_MOVBE};
    return std::all_of(kFlags.begin(), kFlags.end(),
                       [](auto flag) { return rte_cpu_get_flag_enabled(flag) > 0; });
}
#endif

}  // namespace

const BurstFunction& burst_function(SendStyle style) {
#ifdef __x86_64__
    static const bool has_avx2 = cpu_has_avx2();
    if (has_avx2 && rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256) {
        return kAvx2Bursts[static_cast<size_t>(style)];
    }
#endif
    return kScalarBursts[static_cast<size_t>(style)];
}

}  // namespace strider
