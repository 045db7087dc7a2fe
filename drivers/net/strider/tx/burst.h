// SPDX-License-Identifier: BSD-3-Clause
// The burst functions.
#pragma once

#include <rte_ethdev.h>

#include "drivers/net/strider/tx/queue.h"

namespace strider {

struct BurstFunction {
    eth_tx_burst_t in_primary;
    // For a caller that knows where this process has the queue's doorbell register.
    uint16_t (*through_register)(TxQueue&, rte_mbuf**, uint16_t, std::byte*) noexcept;
    const char* name;
};

// The fastest that this process may use.
const BurstFunction& burst_function(SendStyle style);

}  // namespace strider
