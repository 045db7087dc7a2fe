// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/rule_set.h"

#include <algorithm>

namespace strider {
namespace {

// A spec selects tagged frames only by masking a bit of the tag, so "any tag" takes two matches.
std::vector<Match> with_explicit_tags(const Match& match) {
    std::vector<Match> matches{match};
    for (const Headers headers : {Headers::kOuter, Headers::kInner}) {
        if (!match.is(field::kTagged.in(headers), 1)) continue;
        if (match.mask(field::kVlanControl.in(headers)) != 0) continue;
        for (size_t i = matches.size(); i-- > 0;) {
            Match other = matches[i];
            matches[i].add(field::kVlanDropEligible.in(headers), 0);
            other.add(field::kVlanDropEligible.in(headers), 1);
            matches.push_back(other);
        }
    }
    return matches;
}

}  // namespace

RuleSet::Claims RuleSet::claims_of(const Rule& rule, rte_flow* flow) {
    const Headers headers = rule.spread.headers;
    const std::vector<Match> matches = with_explicit_tags(rule.match);
    const unsigned tag_splits = matches.size() > 1 ? 1 : 0;
    Claims claims;
    for (const Match& match : matches) {
        for (const Variant& variant : expand(match, rule.spread.types, headers)) {
            const unsigned layer = layer_of(variant.match, headers);
            const unsigned splits = tag_splits + 2 * (layer - layer_of(match, headers));
            const auto priority = static_cast<uint16_t>((rule.priority + 1) * kLayers - 1 - layer);
            claims.push_back({{priority, variant.match}, {flow, variant.hash_fields, splits}});
        }
    }
    return claims;
}

void RuleSet::check_room(const Rule& rule) const {
    if (rules_.size() == kMaxRules)
        fail(ENOSPC, "the port already has %zu rules, its limit", kMaxRules);
    const Slot slot = claims_of(rule, nullptr).front().first;
    const auto rivals = claims_.find(slot);
    if (rivals == claims_.end()) return;
    for (const Claim& rival : rivals->second) {
        if (rival.flow->rule.match == rule.match)
            fail(EEXIST, "a rule with the same pattern and priority exists already");
    }
}

rte_flow* RuleSet::add(Rule rule) {
    check_room(rule);
    auto owner = std::make_unique<rte_flow>(rte_flow{std::move(rule)});
    rte_flow* flow = owner.get();
    const Claims claims = claims_of(flow->rule, flow);
    rules_.emplace(flow, std::move(owner));
    try {
        for (const auto& [slot, claim] : claims) claims_[slot].push_back(claim);
        update_nic(claims, nullptr);
    } catch (...) {
        withdraw(claims);
        rules_.erase(flow);
        throw;
    }
    return flow;
}

void RuleSet::remove(rte_flow* flow) {
    const Claims claims = claims_of(find(flow).rule, flow);
    update_nic(claims, flow);
    withdraw(claims);
    rules_.erase(flow);
}

void RuleSet::clear() {
    std::vector<FlowTable::Change> changes;
    changes.reserve(claims_.size());
    for (const auto& [slot, claims] : claims_) changes.push_back({slot, std::nullopt});
    table_.apply(std::move(changes));
    claims_.clear();
    rules_.clear();
}

rte_flow& RuleSet::find(rte_flow* flow) const {
    if (!rules_.contains(flow))
        throw RuleError(ENOENT, RTE_FLOW_ERROR_TYPE_HANDLE, flow, "the port has no such rule");
    return *flow;
}

void RuleSet::check_priorities(uint32_t available) const {
    for (const auto& [handle, flow] : rules_) {
        if (flow->rule.priority >= available) {
            fail(ENOTSUP,
                 "a flow rule has priority %u, but this kernel and these RSS types leave %u, "
                 "starting at 0",
                 flow->rule.priority, available);
        }
    }
}

std::vector<FlowTable::Change> RuleSet::enter_nic() {
    std::vector<FlowTable::Change> changes;
    changes.reserve(claims_.size());
    for (const auto& [slot, claims] : claims_) changes.push_back(wanted_in(slot, nullptr));
    in_nic_ = true;
    return changes;
}

void RuleSet::read_counters() {
    for (const auto& [handle, flow] : rules_) flow->counter.read();
}

void RuleSet::leave_nic() noexcept {
    for (const auto& [handle, flow] : rules_) flow->counter.detach();
    in_nic_ = false;
}

void RuleSet::withdraw(const Claims& claims) noexcept {
    for (const auto& [slot, claim] : claims) {
        const auto rivals = claims_.find(slot);
        if (rivals == claims_.end()) continue;
        std::erase_if(rivals->second,
                      [flow = claim.flow](const Claim& rival) { return rival.flow == flow; });
        if (rivals->second.empty()) claims_.erase(rivals);
    }
}

void RuleSet::update_nic(const Claims& claims, const rte_flow* leaving) {
    if (!in_nic_) return;
    std::vector<FlowTable::Change> changes;
    changes.reserve(claims.size());
    for (const auto& [slot, claim] : claims) changes.push_back(wanted_in(slot, leaving));
    table_.apply(std::move(changes));
}

FlowTable::Change RuleSet::wanted_in(const Slot& slot, const rte_flow* leaving) {
    const Claim* best = nullptr;
    for (const Claim& claim : claims_.at(slot)) {
        if (claim.flow != leaving && (best == nullptr || claim.splits < best->splits))
            best = &claim;
    }
    if (best == nullptr) return {slot, std::nullopt};

    const Rule& rule = best->flow->rule;
    Action action{.fate = rule.fate, .tag = rule.tag};
    if (rule.fate == Fate::kQueues) {
        action.qp = destinations_.get(rule.spread, best->hash_fields, rule.tunnel);
    } else if (!uses_matcher(slot.match, rule.fate, rule.counted, device_.ethernet)) {
        action.qp = destinations_.any();
    }
    if (rule.counted) action.counters = best->flow->counter.attach(device_.context);
    return {slot, std::move(action)};
}

}  // namespace strider
