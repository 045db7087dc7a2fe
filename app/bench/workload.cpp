// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/workload.h"

#include <algorithm>

#include "app/bench/failure.h"

namespace strider::bench {
namespace {

// A driver may come back empty-handed once or twice while it tidies up.
constexpr int kIdleCalls = 3;

class EthdevWorkload : public Workload {
public:
    EthdevWorkload(const Case& work, const Entrant& entrant, const std::string& pci,
                   std::span<const Pool> pools)
        : work_(work),
          pools_(pools),
          port_(work, entrant, pci, pools.front().get()),
          traffic_(work),
          batch_(batch_size(work)),
          packets_(batch_ + work.queues * work.burst) {}

    void run_batch(Meter& meter, Wire& wire, bool verify) override {
        Frames seen;
        Frames* keep = verify ? &seen : nullptr;
        switch (work_.job) {
            case Job::kEmptyPoll: return poll_in_vain(meter);
            case Job::kReceive: receive(meter, wire, keep); break;
            case Job::kSend: send(meter, wire, keep); break;
            case Job::kForward: forward(meter, wire, keep); break;
        }
        if (verify) traffic_.verify(serial_, batch_, std::move(seen));
        serial_ += batch_;
    }

    [[nodiscard]] std::string mode() const override { return port_.burst_modes(work_.job); }
    [[nodiscard]] bool gives_plain_mbufs() const override { return plain_mbufs_; }
    Port* port() override { return &port_; }

private:
    void poll_in_vain(Meter& meter) {
        uint32_t count = 0;
        meter.measure(Phase::kBurst, [&, port = port_.id(), burst = work_.burst] {
            rte_mbuf** packets = packets_.data();
            uint32_t found = 0;
            for (uint32_t left = batch_; left > 0; --left) {
                found += rte_eth_rx_burst(port, 0, packets, burst);
            }
            count = found;
        });
        meter.add_packets(batch_);
        rte_pktmbuf_free_bulk(packets_.data(), std::min<uint32_t>(count, work_.burst));
        if (count != 0) fail("{} packets came from an idle wire", count);
    }

    void receive(Meter& meter, Wire& wire, Frames* seen) {
        const uint32_t count = take_batch<false>(meter, wire);
        for (uint32_t index = 0; seen != nullptr && index < count; ++index) {
            const rte_mbuf* packet = packets_[index];
            port_.verify_metadata(packet);
            seen->push_back(bytes_of(packet));
            plain_mbufs_ &= RTE_MBUF_DIRECT(packet) && packet->nb_segs == 1;
        }
        meter.measure(Phase::kFree, [&] { rte_pktmbuf_free_bulk(packets_.data(), count); });
    }

    void forward(Meter& meter, Wire& wire, Frames* seen) {
        take_batch<true>(meter, wire);
        wire.collect(batch_, seen);
    }

    void send(Meter& meter, Wire& wire, Frames* seen) {
        for (uint32_t index = 0; index < batch_; ++index) {
            packets_[index] = traffic_.packet(serial_ + index, pools_[index % pools_.size()].get(),
                                              seen != nullptr);
        }
        meter.measure(Phase::kBurst, [port = port_.id(), burst = work_.burst, queues = work_.queues,
                                      first = packets_.data(), end = packets_.data() + batch_] {
            uint16_t queue = 0;
            for (rte_mbuf** packets = first; packets != end; packets += burst) {
                send_all(port, queue, packets, burst);
                if (++queue == queues) queue = 0;
            }
        });
        meter.add_packets(batch_);
        wire.collect(batch_ * traffic_.frames_per_packet(), seen);
    }

    // Packets that are late, on a cable, are waited for outside the measurement.
    template <bool kForward>
    uint32_t take_batch(Meter& meter, Wire& wire) {
        wire.deliver(traffic_, serial_, batch_);
        uint32_t count = 0;
        meter.measure(Phase::kBurst, [&] { count = poll<kForward>(0); });
        meter.add_packets(count);
        while (count < batch_ && wire.wait_for_late_packets()) count = poll<kForward>(count);
        if (count != batch_) fail("{} packets were received of {}", count, batch_);
        return count;
    }

    template <bool kForward>
    uint32_t poll(uint32_t count) {
        const uint16_t port = port_.id();
        const uint16_t queues = work_.queues;
        const uint16_t burst = work_.burst;
        const uint32_t batch = batch_;
        rte_mbuf** const all = packets_.data();
        uint16_t queue = 0;
        for (int idle = 0; count < batch && idle < kIdleCalls * queues;) {
            rte_mbuf** packets = kForward ? all : all + count;
            const uint16_t received = rte_eth_rx_burst(port, queue, packets, burst);
            if (kForward && received > 0) send_all(port, queue, packets, received);
            count += received;
            idle = received == 0 ? idle + 1 : 0;
            if (++queue == queues) queue = 0;
        }
        return count;
    }

    [[gnu::always_inline]] static void send_all(uint16_t port, uint16_t queue, rte_mbuf** packets,
                                                uint16_t count) {
        const uint16_t sent = rte_eth_tx_burst(port, queue, packets, count);
        if (unlikely(sent != count)) send_rest(port, queue, packets + sent, count - sent);
    }

    [[gnu::noinline]] static void send_rest(uint16_t port, uint16_t queue, rte_mbuf** packets,
                                            uint16_t count) {
        for (int idle = 0; count > 0;) {
            const uint16_t sent = rte_eth_tx_burst(port, queue, packets, count);
            if (sent == 0 && ++idle == kIdleCalls) fail("the Tx ring is full");
            packets += sent;
            count -= sent;
        }
    }

    Case work_;
    std::span<const Pool> pools_;
    Port port_;
    Traffic traffic_;
    uint32_t batch_;
    std::vector<rte_mbuf*> packets_;
    uint32_t serial_ = 0;
    bool plain_mbufs_ = true;
};

}  // namespace

uint32_t batch_size(const Case& work) {
    return std::max<uint32_t>(work.mbufs > 1 ? 0 : 128, work.queues * work.burst);
}

std::vector<Pool> make_pools(const Case& work) {
    std::vector<Pool> pools;
    while (pools.size() < work.pools) pools.push_back(make_pool(work));
    return pools;
}

std::unique_ptr<Workload> make_ethdev_workload(const Case& work, const Entrant& entrant,
                                               const std::string& pci,
                                               std::span<const Pool> pools) {
    return std::make_unique<EthdevWorkload>(work, entrant, pci, pools);
}

}  // namespace strider::bench
