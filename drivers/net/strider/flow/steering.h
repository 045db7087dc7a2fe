// SPDX-License-Identifier: BSD-3-Clause
// Which packets reach which receive queues: addresses, modes, RSS and rte_flow rules.
#pragma once

#include "drivers/net/strider/port.h"

namespace strider {

class Steering final : public PortPart {
public:
    explicit Steering(Port&) {}

    // A queue's WQ was added or replaced while the port runs. Afterwards no old WQ is in use.
    void queues_changed() {}
};

// MAC addresses, promiscuous and all-multicast mode, VLAN filters and offloads, RSS, rte_flow.
inline void add_steering_ops(eth_dev_ops&) {}

// Adds its own offloads to those that describe_rx() gave, and the RSS and address limits.
inline void describe_steering(const PortShared&, rte_eth_dev_info&) {}

}  // namespace strider
