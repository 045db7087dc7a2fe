// SPDX-License-Identifier: BSD-3-Clause
// From rte_flow actions to a Rule's fate, tag and counter.
#include <rte_ethdev.h>

#include <algorithm>
#include <cinttypes>

#include "drivers/net/strider/flow/rule.h"

namespace strider {
namespace {

[[noreturn]] void refuse_action(const rte_flow_action& action, int code, const std::string& why,
                                rte_flow_error_type type = RTE_FLOW_ERROR_TYPE_ACTION_CONF) {
    const std::string name = flow_type_name(RTE_FLOW_CONV_OP_ACTION_NAME_PTR, action.type);
    throw RuleError(code, type, &action, "action " + name + " " + why);
}

template <class Configuration>
const Configuration& configuration_of(const rte_flow_action& action) {
    if (action.conf == nullptr) refuse_action(action, EINVAL, "has no configuration");
    return *static_cast<const Configuration*>(action.conf);
}

Spread spread_over(const rte_flow_action& action, std::span<const uint16_t> queues,
                   const RuleLimits& limits) {
    for (const uint16_t queue : queues) {
        if (queue >= limits.queues) {
            refuse_action(
                action, EINVAL,
                format("names queue %u, but the port has %u Rx queues", queue, limits.queues));
        }
    }
    return {.table = even_table(queues, limits.table_size)};
}

Spread read_rss(const rte_flow_action& action, const RuleLimits& limits, bool tunnel) {
    const auto& rss = configuration_of<rte_flow_action_rss>(action);
    if (rss.func != RTE_ETH_HASH_FUNCTION_DEFAULT && rss.func != RTE_ETH_HASH_FUNCTION_TOEPLITZ)
        refuse_action(action, ENOTSUP, "can use only the Toeplitz function");
    if (rss.queue_num == 0 || rss.queue == nullptr || rss.queue_num > limits.table_size)
        refuse_action(action, EINVAL, format("needs 1 to %u queues", limits.table_size));
    if (rss.key != nullptr && rss.key_len != 0 && rss.key_len != sizeof(RssKey))
        refuse_action(action, EINVAL, format("needs a key of 40 bytes, not %u", rss.key_len));
    if (const uint64_t unknown = rss.types & ~(limits.rss_types | RTE_ETH_RSS_LEVEL_MASK))
        refuse_action(action, ENOTSUP, format("cannot hash types %#" PRIx64, unknown));

    const uint64_t level = rss.level != 0 ? rss.level : RTE_ETH_RSS_LEVEL(rss.types);
    if (level > 2) refuse_action(action, ENOTSUP, "can hash only levels 1 and 2");
    if (level == 2 && !tunnel)
        refuse_action(action, EINVAL, "needs a vxlan or gre item to hash level 2");
    if (level == 2 && (limits.rss_types & RTE_ETH_RSS_LEVEL_INNERMOST) == 0)
        refuse_action(action, ENOTSUP, "cannot hash level 2 on this NIC");

    Spread spread = spread_over(action, {rss.queue, rss.queue_num}, limits);
    spread.types = rss.types & ~RTE_ETH_RSS_LEVEL_MASK;
    if (spread.types == 0) spread.types = limits.default_rss_types;
    spread.headers = level == 2 ? Headers::kInner : Headers::kOuter;
    spread.key = limits.default_key;
    if (rss.key != nullptr && rss.key_len != 0)
        std::copy_n(rss.key, spread.key.size(), spread.key.begin());
    return spread;
}

uint32_t read_mark(const rte_flow_action& action) {
    const uint32_t mark = configuration_of<rte_flow_action_mark>(action).id;
    if (mark > kMaxMark) refuse_action(action, EINVAL, format("needs an id up to %#x", kMaxMark));
    return mark + 1;
}

}  // namespace

void translate_actions(const rte_flow_action* actions, const RuleLimits& limits, Rule& rule) {
    if (actions == nullptr)
        throw RuleError(EINVAL, RTE_FLOW_ERROR_TYPE_ACTION_NUM, nullptr, "there are no actions");
    const rte_flow_action* fate = nullptr;
    const rte_flow_action* tag = nullptr;
    const rte_flow_action* count = nullptr;
    for (const auto* action = actions; action->type != RTE_FLOW_ACTION_TYPE_END; ++action) {
        const auto take = [&](const rte_flow_action*& role) {
            if (role != nullptr) {
                refuse_action(*action, ENOTSUP,
                              "cannot follow action " +
                                  flow_type_name(RTE_FLOW_CONV_OP_ACTION_NAME_PTR, role->type),
                              RTE_FLOW_ERROR_TYPE_ACTION);
            }
            role = action;
        };
        // An underlay QP has no RSS, and its CQEs have a QPN in place of the tag.
        if (!limits.ethernet && (action->type == RTE_FLOW_ACTION_TYPE_RSS ||
                                 action->type == RTE_FLOW_ACTION_TYPE_MARK ||
                                 action->type == RTE_FLOW_ACTION_TYPE_FLAG)) {
            refuse_action(*action, ENOTSUP, "is not supported on InfiniBand",
                          RTE_FLOW_ERROR_TYPE_ACTION);
        }
        switch (action->type) {
            case RTE_FLOW_ACTION_TYPE_VOID: break;
            case RTE_FLOW_ACTION_TYPE_QUEUE:
                take(fate);
                rule.spread = spread_over(
                    *action, {&configuration_of<rte_flow_action_queue>(*action).index, 1}, limits);
                break;
            case RTE_FLOW_ACTION_TYPE_RSS:
                take(fate);
                rule.spread = read_rss(*action, limits, rule.tunnel);
                break;
            case RTE_FLOW_ACTION_TYPE_DROP:
                take(fate);
                rule.fate = Fate::kDrop;
                break;
            case RTE_FLOW_ACTION_TYPE_SEND_TO_KERNEL:
                take(fate);
                rule.fate = Fate::kKernel;
                break;
            case RTE_FLOW_ACTION_TYPE_MARK:
                take(tag);
                rule.tag = read_mark(*action);
                break;
            case RTE_FLOW_ACTION_TYPE_FLAG:
                take(tag);
                rule.tag = kFlagTag;
                break;
            case RTE_FLOW_ACTION_TYPE_COUNT:
                take(count);
                rule.counted = true;
                break;
            default:
                refuse_action(*action, ENOTSUP, "is not supported", RTE_FLOW_ERROR_TYPE_ACTION);
        }
    }
    if (fate == nullptr) {
        throw RuleError(EINVAL, RTE_FLOW_ERROR_TYPE_ACTION, actions,
                        "a rule needs one of the actions queue, rss, drop and send_to_kernel");
    }
    if (tag != nullptr && rule.fate != Fate::kQueues)
        refuse_action(*tag, ENOTSUP, "needs action queue or rss", RTE_FLOW_ERROR_TYPE_ACTION);
}

}  // namespace strider
