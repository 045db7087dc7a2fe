// SPDX-License-Identifier: BSD-3-Clause
// The packets and bytes that one rule has matched, across restarts of the port.
#pragma once

#include <array>
#include <memory>

#include "common/verbs.h"

namespace strider {

class FlowCounter {
public:
    struct Totals {
        uint64_t packets = 0;
        uint64_t bytes = 0;
    };

    // The object for the rule's flows to count into, made on first use.
    std::shared_ptr<ibv_counters> attach(ibv_context* context);

    // Forgets the object, and what it counted since the last read().
    void detach() noexcept;

    // The kernel reads a counter only while a flow uses it.
    Totals read();
    void reset() { totals_ = {}; }

private:
    std::shared_ptr<ibv_counters> counters_;
    std::array<uint64_t, 2> last_reading_{};
    Totals totals_;
};

}  // namespace strider
