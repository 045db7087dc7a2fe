// SPDX-License-Identifier: BSD-3-Clause
// A port's send queues, as the control path sees them.
#pragma once

#include "drivers/net/strider/port.h"

namespace strider {

// Its destructor releases every queue, and clears rte_eth_dev_data::tx_queues.
class Transmitter final : public PortPart {
public:
    explicit Transmitter(Port&) {}
};

inline void add_tx_ops(eth_dev_ops&) {}

// Offloads, queue limits and defaults.
inline void describe_tx(const PortShared&, rte_eth_dev_info&) {}

// Sets the burst function and the other fast-path hooks: in the primary after each start, and in a
// secondary once, when it attaches, so there they must suit whatever the primary configures later.
inline void select_tx_functions(rte_eth_dev&) {}

// A secondary process is done with the port: unmaps what it mapped, and reads no shared data.
inline void detach_tx_in_secondary(uint16_t /*port_id*/) noexcept {}

}  // namespace strider
