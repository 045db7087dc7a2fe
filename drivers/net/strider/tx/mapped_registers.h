// SPDX-License-Identifier: BSD-3-Clause
// Doorbell registers in a secondary process, which maps each when it first sends on its queue.
#pragma once

#include "drivers/net/strider/tx/queue.h"

namespace strider {

// Where this process, primary or secondary, has the register of a queue whose gate it has entered.
// Null, after a log line, if it cannot have it.
std::byte* doorbell_register_of(const TxQueue& queue) noexcept;

}  // namespace strider
