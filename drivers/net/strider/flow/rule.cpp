// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/rule.h"

#include <algorithm>
#include <cctype>

#include "drivers/net/strider/flow/nic_flow.h"

namespace strider {
namespace {

void check_attributes(const rte_flow_attr* attributes, const RuleLimits& limits) {
    const auto refuse = [&](int code, rte_flow_error_type type, const std::string& message) {
        throw RuleError(code, type, attributes, message);
    };
    if (attributes == nullptr) refuse(EINVAL, RTE_FLOW_ERROR_TYPE_ATTR, "there are no attributes");
    if (attributes->egress)
        refuse(ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_EGRESS, "egress rules are not supported");
    if (attributes->transfer)
        refuse(ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_TRANSFER, "transfer rules are not supported");
    if (!attributes->ingress)
        refuse(EINVAL, RTE_FLOW_ERROR_TYPE_ATTR_INGRESS, "a rule needs the ingress attribute");
    if (attributes->group != 0)
        refuse(ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_GROUP, "only group 0 is supported");
    if (attributes->priority >= limits.priorities) {
        refuse(ENOTSUP, RTE_FLOW_ERROR_TYPE_ATTR_PRIORITY,
               format("priority %u is out of range: the port has %u, starting at 0",
                      attributes->priority, limits.priorities));
    }
}

// The kernel takes rules in two forms, and each lacks something that the other has.
void check_combination(const Rule& rule, const RuleLimits& limits) {
    const char* needs_matcher =
        rule.fate == Fate::kKernel ? "action send_to_kernel" : field_beyond_specs(rule.match);
    if (needs_matcher == nullptr) return;

    const char* obstacle = nullptr;
    if (!limits.ethernet) obstacle = "on an InfiniBand port";
    if (rule.counted) obstacle = "together with action count";
    if (matcher_loses_priority(rule.match)) obstacle = "together with a multicast destination";
    if (obstacle != nullptr) {
        throw RuleError(ENOTSUP, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr,
                        format("%s is not supported %s", needs_matcher, obstacle));
    }
}

}  // namespace

Rule translate_rule(const rte_flow_attr* attributes, const rte_flow_item* pattern,
                    const rte_flow_action* actions, const RuleLimits& limits) {
    check_attributes(attributes, limits);
    Rule rule;
    rule.priority = attributes->priority;
    translate_pattern(pattern, limits, rule);
    translate_actions(actions, limits, rule);
    check_combination(rule, limits);
    return rule;
}

std::string flow_type_name(rte_flow_conv_op kind, int type) {
    const char* name = nullptr;
    const auto* source = reinterpret_cast<const void*>(static_cast<uintptr_t>(type));
    rte_flow_conv(kind, static_cast<void*>(&name), sizeof name, source, nullptr);
    std::string text = name != nullptr ? name : format("number %d", type);
    std::transform(text.begin(), text.end(), text.begin(), [](char c) { return std::tolower(c); });
    return text;
}

}  // namespace strider
