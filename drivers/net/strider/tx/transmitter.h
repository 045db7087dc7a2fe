// SPDX-License-Identifier: BSD-3-Clause
// A port's send queues, as the control path sees them.
#pragma once

#include <map>

#include "drivers/net/strider/port.h"

namespace strider {

class DoorbellDomain;
class TxQueueOwner;

constexpr uint16_t kMinTxDescriptors = 32;
uint16_t max_tx_descriptors(const Capabilities& nic);

// Its destructor releases every queue, and clears rte_eth_dev_data::tx_queues.
class Transmitter final : public PortPart {
public:
    explicit Transmitter(Port& port);
    ~Transmitter() override;

    void configure() override;
    void start() override;
    void stop() noexcept override;
    void on_event(const ibv_async_event& event) override;
    void tick() override;

    void set_up_queue(uint16_t index, uint16_t descriptors, int socket,
                      const rte_eth_txconf& config);
    void release_queue(uint16_t index) noexcept;
    void start_queue(uint16_t index);
    void stop_queue(uint16_t index);
    void limit_rate(uint16_t index, uint32_t mbps);

private:
    TxQueueOwner& owner(uint16_t index) const;

    Port& port_;
    std::map<uint16_t, uint32_t> rates_kbps_;  // they outlast a queue's set-up
    std::map<uint16_t, std::unique_ptr<DoorbellDomain>> domains_;
    std::map<uint16_t, std::unique_ptr<TxQueueOwner>> owners_;
};

void add_tx_ops(eth_dev_ops& ops);

// Offloads, queue limits and defaults.
void describe_tx(const PortShared& shared, rte_eth_dev_info& info);

// Sets the burst function and the other fast-path hooks: in the primary after each start, and in a
// secondary once, when it attaches, so there they must suit whatever the primary configures later.
void select_tx_functions(rte_eth_dev& dev);

// A secondary process is done with the port: unmaps what it mapped, and reads no shared data.
void detach_tx_in_secondary(uint16_t port_id) noexcept;

}  // namespace strider
