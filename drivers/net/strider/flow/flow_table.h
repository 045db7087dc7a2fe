// SPDX-License-Identifier: BSD-3-Clause
// The port's entries in the NIC's steering tables, changed all or nothing and without a gap.
//
// The kernel merges flows with the same priority, mask and value, and each destination then gets a
// copy. Flows that merely overlap do not merge: a packet takes just one. So an entry is replaced by
// the same set of packets in another shape, either whole or as two halves that differ in one bit,
// before the old shape goes. No packet is lost or doubled, and no priority is spent on it.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "drivers/net/strider/flow/nic_flow.h"

namespace strider {

class FlowTable {
public:
    // No action removes the entry. A slot appears at most once in a list of changes.
    struct Change {
        Slot slot;
        std::optional<Action> action;
    };

    explicit FlowTable(const FlowDevice& device) : device_(device) {}

    // Its cost depends on the changes alone. If it throws, the NIC is as it was.
    void apply(std::vector<Change> changes);
    void clear() noexcept;

private:
    struct Entry {
        Action action;
        std::vector<std::pair<Slot, NicFlow>> flows;  // each with its place_in_kernel()
    };

    std::vector<Slot> unused_shape(const Slot& slot) const;
    void build(Entry& entry, const Slot& slot);
    void dismantle(Entry& entry) noexcept;

    FlowDevice device_;
    std::unordered_map<Slot, Entry, Slot::Hash> entries_;
    std::unordered_map<Slot, unsigned, Slot::Hash> shapes_in_use_;
};

}  // namespace strider
