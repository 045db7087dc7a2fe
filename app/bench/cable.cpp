// SPDX-License-Identifier: BSD-3-Clause
#include <rte_cycles.h>

#include <array>
#include <chrono>

#include "app/bench/failure.h"
#include "app/bench/wire.h"

namespace strider::bench {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPatience = std::chrono::seconds(15);
constexpr unsigned kLongestSpinUs = 400;
constexpr unsigned kLongestSettleUs = 3200;

// Spinning keeps the caches and the clock speed. A NIC so slow as to need more may need the CPU.
void pause_for(unsigned microseconds) {
    if (microseconds <= kLongestSpinUs) return rte_delay_us_block(microseconds);
    rte_delay_us_sleep(microseconds);
}

class Cable : public Wire {
public:
    explicit Cable(Port& far_end) : far_end_(far_end) {
        start_waiting();
        for (rte_eth_link link{};
             rte_eth_link_get_nowait(far_end.id(), &link) != 0 || link.link_status == 0;) {
            if (!keep_waiting()) fail("the link is down; the two ports must be cabled together");
        }
    }

    void deliver(Traffic& traffic, uint32_t first, uint32_t count) override {
        start_waiting();
        std::vector<rte_mbuf*> packets;
        for (uint32_t index = 0; index < count; ++index) {
            packets.push_back(traffic.packet(first + index, far_end_.pool(), true));
        }
        uint32_t sent = 0;
        while ((sent += rte_eth_tx_burst(far_end_.id(), 0, &packets[sent], count - sent)) < count) {
            if (!keep_waiting()) fail("the other port does not send");
        }
        pause_for(settle_us_);
    }

    bool wait_for_late_packets() override {
        settle_us_ = std::min(2 * settle_us_, kLongestSettleUs);
        return keep_waiting();
    }

    void collect(uint32_t frames, Frames* seen) override {
        start_waiting();
        pause_for(settle_us_);
        for (uint32_t arrived = 0; arrived < frames;) {
            const uint32_t count = drain(seen);
            arrived += count;
            if (count == 0 && !wait_for_late_packets()) {
                fail("{} frames of {} reached the other port; are the two cabled together?",
                     arrived, frames);
            }
        }
    }

private:
    uint32_t drain(Frames* seen) {
        uint32_t total = 0;
        for (uint16_t queue = 0; queue < far_end_.rx_queues(); ++queue) {
            std::array<rte_mbuf*, 64> packets{};
            const uint16_t count =
                rte_eth_rx_burst(far_end_.id(), queue, packets.data(), packets.size());
            for (uint16_t index = 0; seen != nullptr && index < count; ++index) {
                seen->push_back(bytes_of(packets[index]));
            }
            rte_pktmbuf_free_bulk(packets.data(), count);
            total += count;
        }
        return total;
    }

    void start_waiting() { deadline_ = Clock::now() + kPatience; }

    bool keep_waiting() {
        pause_for(settle_us_);
        return Clock::now() < deadline_;
    }

    Port& far_end_;
    unsigned settle_us_ = 50;
    Clock::time_point deadline_;
};

}  // namespace

std::unique_ptr<Wire> make_cable(Port& far_end) {
    return std::make_unique<Cable>(far_end);
}

}  // namespace strider::bench
