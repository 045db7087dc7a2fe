// SPDX-License-Identifier: BSD-3-Clause
// One entry in the NIC's steering tables. The kernel takes it as Verbs specs, which can count and
// reach an underlay QP, or through an mlx5dv matcher, which has more fields and can skip to the
// kernel's own tables.
#pragma once

#include <memory>

#include "common/verbs.h"
#include "drivers/net/strider/flow/rule.h"

namespace strider {

struct FlowDevice {
    ibv_context* context;
    uint8_t port;
    bool ethernet;
};

constexpr uint16_t kMaxPriorities = 16;

// A match in one of the kernel's tables. Priority 0 is looked at first.
struct Slot {
    uint16_t priority;
    Match match;

    bool operator==(const Slot&) const = default;
    struct Hash {
        size_t operator()(const Slot& slot) const { return slot.match.hash() + slot.priority; }
    };
};

struct Action {
    Fate fate = Fate::kQueues;
    std::shared_ptr<ibv_qp> qp;  // the destination; a drop made from specs needs one too, any one
    uint32_t tag = kNoTag;
    std::shared_ptr<ibv_counters> counters;

    bool operator==(const Action&) const = default;
};

class NicFlow {
public:
    // The Action's objects must outlive the flow.
    NicFlow(const FlowDevice& device, const Slot& slot, const Action& action);

private:
    void create_from_specs(const FlowDevice& device, const Slot& slot, const Action& action);
    void create_with_matcher(const FlowDevice& device, const Slot& slot, const Action& action);

    MatcherHandle matcher_;
    FlowHandle flow_;
};

// Equal for flows that the kernel would merge. On InfiniBand all rules for groups share one table.
Slot place_in_kernel(const FlowDevice& device, Slot slot);

// Names a field of the match that only a matcher has, or gives null.
const char* field_beyond_specs(const Match& match);

// The kernel puts a matcher's multicast rules in one unordered table, behind all the others.
bool matcher_loses_priority(const Match& match);

// Whether the flow will be made with a matcher.
bool uses_matcher(const Match& match, Fate fate, bool counted, bool ethernet);

}  // namespace strider
