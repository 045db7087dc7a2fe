// SPDX-License-Identifier: BSD-3-Clause
// A port's rte_flow rules. They are kept while the port is stopped, and are in the NIC while it
// runs.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "drivers/net/strider/flow/destinations.h"
#include "drivers/net/strider/flow/flow_counter.h"
#include "drivers/net/strider/flow/flow_table.h"

// DPDK leaves this type to the driver.
struct rte_flow {
    strider::Rule rule;
    strider::FlowCounter counter;
};

namespace strider {

constexpr size_t kMaxRules = 32768;

class RuleSet {
public:
    RuleSet(const FlowDevice& device, FlowTable& table, Destinations& destinations)
        : device_(device), table_(table), destinations_(destinations) {}

    // Throws what add() would throw before it asks the kernel.
    void check_room(const Rule& rule) const;

    // Each is all or nothing.
    rte_flow* add(Rule rule);
    void remove(rte_flow* flow);
    void clear();

    // Throws unless the handle is one of these rules.
    rte_flow& find(rte_flow* flow) const;
    void check_priorities(uint32_t available) const;

    // What the table should hold for the present queues. After this, add() and remove() change the
    // table too, until leave_nic().
    std::vector<FlowTable::Change> enter_nic();
    void read_counters();
    void leave_nic() noexcept;

private:
    // RSS splits a rule into narrower matches, which another rule may name as well. The kernel
    // would merge the two, so only the claim that was split least goes to the NIC.
    struct Claim {
        rte_flow* flow;
        uint64_t hash_fields;
        unsigned splits;
    };
    using Claims = std::vector<std::pair<Slot, Claim>>;

    static Claims claims_of(const Rule& rule, rte_flow* flow);
    void withdraw(const Claims& claims) noexcept;
    void update_nic(const Claims& claims, const rte_flow* leaving);
    FlowTable::Change wanted_in(const Slot& slot, const rte_flow* leaving);

    FlowDevice device_;
    FlowTable& table_;
    Destinations& destinations_;
    bool in_nic_ = false;
    std::unordered_map<const rte_flow*, std::unique_ptr<rte_flow>> rules_;
    std::unordered_map<Slot, std::vector<Claim>, Slot::Hash> claims_;
};

}  // namespace strider
