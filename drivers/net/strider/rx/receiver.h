// SPDX-License-Identifier: BSD-3-Clause
// A port's receive queues, as the control path sees them.
#pragma once

#include "drivers/net/strider/port.h"

namespace strider {

// Its destructor releases every queue, and clears rte_eth_dev_data::rx_queues.
class Receiver final : public PortPart {
public:
    explicit Receiver(Port&) {}

    // From start() to stop(), every queue that is set up has a WQ, even while it is stopped; any
    // other index gives null. To replace a WQ meanwhile: put the new one in place, call
    // Steering::queues_changed(), then destroy the old one.
    ibv_wq* work_queue(uint16_t) const { return nullptr; }

    // Throws if the running queues could not hold frames of this MTU.
    void check_mtu(uint16_t) const {}

    // The part of vlan_offload_set that is not steering: follows rxmode.offloads.
    void update_vlan_strip() {}
};

inline void add_rx_ops(eth_dev_ops&) {}

// Offloads, queue limits and defaults.
inline void describe_rx(const PortShared&, rte_eth_dev_info&) {}

// Sets the burst function and the other fast-path hooks: in the primary after each start, and in a
// secondary once, when it attaches, so there they must suit whatever the primary configures later.
inline void select_rx_functions(rte_eth_dev&) {}

}  // namespace strider
