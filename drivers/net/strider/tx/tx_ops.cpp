// SPDX-License-Identifier: BSD-3-Clause
// The ethdev operations and fast-path hooks of transmit, other than the primary's burst.
#include <rte_cycles.h>
#include <rte_net.h>
#include <rte_string_fns.h>

#include "drivers/net/strider/ipoib/send.h"
#include "drivers/net/strider/ops.h"
#include "drivers/net/strider/tx/burst.h"
#include "drivers/net/strider/tx/mapped_registers.h"
#include "drivers/net/strider/tx/packet_plan.h"
#include "drivers/net/strider/tx/transmitter.h"

namespace strider {
namespace {

constexpr uint16_t kDefaultTxDescriptors = 1024;
constexpr uint16_t kDefaultTxBurst = 32;

SendStyle style_of(const rte_eth_dev& dev) {
    const PortShared& shared = shared_of(dev);
    return SendSettings::of(shared.capabilities, shared.options, dev.data->nb_tx_queues).style;
}

uint16_t send_in_secondary(void* opaque, rte_mbuf** packets, uint16_t count) {
    auto& queue = *static_cast<TxQueue*>(opaque);
    if (!queue.gate.enter()) return 0;
    std::byte* doorbell_register = doorbell_register_of(queue);
    if (doorbell_register == nullptr) return 0;
    return burst_function(queue.settings.style)
        .through_register(queue, packets, count, doorbell_register);
}

// 0, or the errno that tx_prepare gives.
int judge_packet(const TxQueue& queue, const rte_mbuf& packet) {
    if (packet.ol_flags & RTE_MBUF_F_TX_IEEE1588_TMST) return ENOTSUP;
    PacketPlan plan;
    const Fault fault = queue.fabric != nullptr
                            ? plan_datagram(queue, packet, plan)
                            : plan_packet(*queue.nic, packet, queue.longest_frame(), plan);
    if (fault) {
        return fault == TxCounter::kUnsupportedOffload ? ENOTSUP : EINVAL;
    }
    uint32_t segments = 0;
    uint32_t length = 0;
    for (const rte_mbuf* at = &packet; at != nullptr && segments <= packet.nb_segs; at = at->next) {
        ++segments;
        length += at->data_len;
    }
    if (segments != packet.nb_segs || length != packet.pkt_len) return EINVAL;
    return -rte_validate_tx_offload(&packet);
}

// The NIC makes its own pseudo-header sums, so there is nothing to write.
uint16_t prepare_packets(void* opaque, rte_mbuf** packets, uint16_t count) {
    for (uint16_t i = 0; i < count; ++i) {
        if (const int error = judge_packet(*static_cast<TxQueue*>(opaque), *packets[i])) {
            rte_errno = error;
            return i;
        }
    }
    return count;
}

// The last packets sent may have asked for no completion. This asks for one, and waits for it far
// longer than an idle NIC takes, so that one call is enough.
int free_sent_packets(void* opaque, uint32_t most) {
    auto& queue = *static_cast<TxQueue*>(opaque);
    if (!queue.gate.enter()) return 0;
    std::byte* doorbell_register = doorbell_register_of(queue);
    if (doorbell_register == nullptr) return -EIO;

    HeldMbufs& held = queue.held;
    bool healthy = queue.collect_completions();
    if (healthy && held.finished != held.added && queue.ask_for_report(doorbell_register)) {
        const uint64_t deadline = rte_get_timer_cycles() + rte_get_timer_hz() / 1000;
        while ((healthy = queue.collect_completions()) && held.finished != held.added &&
               rte_get_timer_cycles() < deadline) {
            rte_pause();
        }
    }

    // The segments of a chain may have been unlinked already, but its head still has its length.
    uint32_t packets = 0;
    uint32_t until = held.freed;
    for (; until != held.finished && (most == 0 || packets < most); ++packets) {
        const rte_mbuf* segment = *held.slot(until++);
        int64_t rest = int64_t{segment->pkt_len} - segment->data_len;
        while (until != held.finished && (rest > 0 || segment->next != nullptr)) {
            segment = *held.slot(until++);
            rest -= segment->data_len;
        }
    }
    held.free_until(until);
    if (!healthy) queue.gate.hand_over();
    return packets;
}

// Descriptors that the NIC has yet to report on. Inlined packets hold no mbuf, only blocks.
uint32_t descriptors_in_use(TxQueue& queue) {
    if (!queue.gate.enter()) return queue.gate.is_closed() ? 0 : queue.held.size;
    const bool healthy = queue.collect_completions();
    const uint32_t by_blocks = uint64_t{queue.ring.used()} * queue.held.size / queue.ring.size;
    const uint32_t used = std::max(queue.held.added - queue.held.finished, by_blocks);
    if (!healthy) queue.gate.hand_over();
    return used;
}

int descriptor_status(void* opaque, uint16_t offset) {
    auto& queue = *static_cast<TxQueue*>(opaque);
    if (offset >= queue.held.size) return -EINVAL;
    return offset < queue.held.size - descriptors_in_use(queue) ? RTE_ETH_TX_DESC_DONE
                                                                : RTE_ETH_TX_DESC_FULL;
}

void set_up_tx_queue(Port& port, uint16_t index, uint16_t descriptors, unsigned socket,
                     const rte_eth_txconf* config) {
    port.transmitter().set_up_queue(index, descriptors, static_cast<int>(socket), *config);
}

void release_tx_queue(rte_eth_dev* dev, uint16_t index) {
    const ControlLock lock(control_mutex());
    if (Port* port = Port::of(*dev)) port->transmitter().release_queue(index);
}

void start_tx_queue(Port& port, uint16_t index) {
    port.transmitter().start_queue(index);
}

void stop_tx_queue(Port& port, uint16_t index) {
    port.transmitter().stop_queue(index);
}

void limit_tx_rate(Port& port, uint16_t index, uint32_t mbps) {
    port.transmitter().limit_rate(index, mbps);
}

void describe_tx_queue(rte_eth_dev& dev, uint16_t index, rte_eth_txq_info* info) {
    const auto* queue = static_cast<const TxQueue*>(dev.data->tx_queues[index]);
    if (queue == nullptr) return;
    info->nb_desc = queue->held.size;
    info->conf.offloads = queue->offloads;
    info->conf.tx_deferred_start = queue->deferred_start;
    info->conf.tx_rs_thresh = kMbufsPerCompletion;
}

void describe_tx_burst(rte_eth_dev& dev, uint16_t, rte_eth_burst_mode* mode) {
    rte_strlcpy(mode->info, burst_function(style_of(dev)).name, sizeof mode->info);
}

}  // namespace

void add_tx_ops(eth_dev_ops& ops) {
    ops.tx_queue_setup = primary_op<set_up_tx_queue>;
    ops.tx_queue_release = release_tx_queue;
    ops.tx_queue_start = primary_op<start_tx_queue>;
    ops.tx_queue_stop = primary_op<stop_tx_queue>;
    ops.set_queue_rate_limit = primary_op<limit_tx_rate>;
    ops.txq_info_get = shared_void_op<describe_tx_queue>;
    ops.tx_burst_mode_get = shared_op<describe_tx_burst>;
    ops.tx_done_cleanup = free_sent_packets;
}

void describe_tx(const PortShared& shared, rte_eth_dev_info& info) {
    info.max_tx_queues = kMaxQueues;
    // Every burst function can do every offload, so each may be set for a queue alone.
    info.tx_offload_capa = info.tx_queue_offload_capa = send_offloads(shared.capabilities);
    info.dev_capa |= RTE_ETH_DEV_CAPA_RUNTIME_TX_QUEUE_SETUP;
    const uint16_t segments = shared.capabilities.infiniband ? kMaxDatagramSegments : kMaxSegments;
    info.tx_desc_lim = {.nb_max = max_tx_descriptors(shared.capabilities),
                        .nb_min = kMinTxDescriptors,
                        .nb_align = 1,
                        .nb_seg_max = segments,
                        .nb_mtu_seg_max = segments};
    info.default_txportconf = {
        .burst_size = kDefaultTxBurst, .ring_size = kDefaultTxDescriptors, .nb_queues = 1};
}

void select_tx_functions(rte_eth_dev& dev) {
    dev.tx_pkt_burst = rte_eal_process_type() == RTE_PROC_PRIMARY
                           ? burst_function(style_of(dev)).in_primary
                           : send_in_secondary;
    dev.tx_pkt_prepare = prepare_packets;
    dev.tx_descriptor_status = descriptor_status;
#if RTE_VERSION >= RTE_VERSION_NUM(24, 3, 0, 0)
    dev.tx_queue_count = [](void* opaque) -> int {
        return descriptors_in_use(*static_cast<TxQueue*>(opaque));
    };
#endif
}

}  // namespace strider
