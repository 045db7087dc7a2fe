// SPDX-License-Identifier: BSD-3-Clause
// A port's receive queues, as the control path sees them.
#pragma once

#include "drivers/net/strider/port.h"

namespace strider {

class RxInterrupts;
class RxQueueControl;

// Its destructor releases every queue, and clears rte_eth_dev_data::rx_queues.
class Receiver final : public PortPart {
public:
    explicit Receiver(Port& port);
    ~Receiver() override;

    void start() override;
    void stop() noexcept override;
    void on_event(const ibv_async_event& event) override;
    void tick() override;

    // From start() to stop(), every queue that is set up has a WQ, even while it is stopped; any
    // other index gives null. When one is added or replaced, Steering::queues_changed() is called.
    ibv_wq* work_queue(uint16_t index) const;
    // The same on InfiniBand.
    ibv_qp* underlay_qp(uint16_t index) const;

    // Throws if the running queues could not hold frames of this MTU.
    void check_mtu(uint16_t mtu) const;

    // The part of vlan_offload_set that is not steering: follows rxmode.offloads.
    void update_vlan_strip();

    void set_up_queue(uint16_t index, uint16_t descriptors, int socket,
                      const rte_eth_rxconf& settings, rte_mempool* pool);
    void release_queue(uint16_t index) noexcept;

    // Throws unless the queue is set up.
    RxQueueControl& queue(uint16_t index) const;

private:
    bool is_set_up(uint16_t index) const;
    void open(RxQueueControl& control, uint16_t index) const;

    Port& port_;
    bool running_ = false;
    std::unique_ptr<RxInterrupts> interrupts_;

    // Steering points at the WQs while the port runs, so a queue that is released meanwhile stays
    // in `queues_` until another takes its place, and in `replaced_` until steering has moved on.
    std::vector<std::unique_ptr<RxQueueControl>> queues_;
    std::vector<std::unique_ptr<RxQueueControl>> replaced_;
};

void add_rx_ops(eth_dev_ops& ops);

// Offloads, queue limits and defaults.
void describe_rx(const PortShared& shared, rte_eth_dev_info& info);

// Sets the burst function and the other fast-path hooks, which suit every configuration.
void select_rx_functions(rte_eth_dev& dev);

}  // namespace strider
