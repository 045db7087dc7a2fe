// SPDX-License-Identifier: BSD-3-Clause
// The rte_flow operations.
#include <rte_flow_driver.h>

#include <cstdio>

#include "drivers/net/strider/flow/steering.h"
#include "drivers/net/strider/ops.h"

namespace strider {
namespace {

int report(rte_flow_error* error, int code, rte_flow_error_type type, const void* cause,
           const char* message) noexcept {
    // The caller gets a pointer, which stays good until this thread's next failure.
    thread_local char text[256];
    std::snprintf(text, sizeof text, "%s", message);
    return rte_flow_error_set(error, code, type, cause, text);
}

// Runs work(steering). A failure is the caller's to show, so it is not logged.
int flow_op(rte_eth_dev* dev, rte_flow_error* error, const auto& work) noexcept {
    try {
        const ControlLock lock(control_mutex());
        if (rte_eal_process_type() != RTE_PROC_PRIMARY)
            fail(ENOTSUP, "flow rules belong to the primary process");
        Port* port = Port::of(*dev);
        if (port == nullptr) fail(ENODEV, "the device is gone");
        work(port->steering());
        return 0;
    } catch (const RuleError& failure) {
        return report(error, failure.code(), failure.type, failure.cause, failure.what());
    } catch (const Error& failure) {
        return report(error, failure.code(), RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr,
                      failure.what());
    } catch (const std::exception& failure) {
        return report(error, ENOMEM, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, nullptr, failure.what());
    }
}

int validate_flow(rte_eth_dev* dev, const rte_flow_attr* attributes, const rte_flow_item* pattern,
                  const rte_flow_action* actions, rte_flow_error* error) {
    return flow_op(dev, error, [&](Steering& steering) {
        steering.rules().check_room(
            translate_rule(attributes, pattern, actions, steering.rule_limits()));
    });
}

rte_flow* create_flow(rte_eth_dev* dev, const rte_flow_attr* attributes,
                      const rte_flow_item* pattern, const rte_flow_action* actions,
                      rte_flow_error* error) {
    rte_flow* flow = nullptr;
    flow_op(dev, error, [&](Steering& steering) {
        flow = steering.rules().add(
            translate_rule(attributes, pattern, actions, steering.rule_limits()));
    });
    return flow;
}

int remove_flow(rte_eth_dev* dev, rte_flow* flow, rte_flow_error* error) {
    return flow_op(dev, error, [&](Steering& steering) { steering.rules().remove(flow); });
}

int flush_flows(rte_eth_dev* dev, rte_flow_error* error) {
    return flow_op(dev, error, [](Steering& steering) { steering.rules().clear(); });
}

int query_flow(rte_eth_dev* dev, rte_flow* handle, const rte_flow_action* action, void* data,
               rte_flow_error* error) {
    return flow_op(dev, error, [&](Steering& steering) {
        rte_flow& flow = steering.rules().find(handle);
        if (action == nullptr || data == nullptr)
            fail(EINVAL, "a query needs an action and room for its result");
        if (action->type != RTE_FLOW_ACTION_TYPE_COUNT)
            throw RuleError(ENOTSUP, RTE_FLOW_ERROR_TYPE_ACTION, action,
                            "only action count can be queried");
        if (!flow.rule.counted)
            throw RuleError(EINVAL, RTE_FLOW_ERROR_TYPE_ACTION, action,
                            "the rule has no action count");
        auto& result = *static_cast<rte_flow_query_count*>(data);
        const FlowCounter::Totals totals = flow.counter.read();
        result.hits_set = result.bytes_set = 1;
        result.hits = totals.packets;
        result.bytes = totals.bytes;
        if (result.reset) flow.counter.reset();
    });
}

int isolate_flows(rte_eth_dev* dev, int isolated, rte_flow_error* error) {
    return flow_op(dev, error, [&](Steering& steering) { steering.set_isolated(isolated != 0); });
}

}  // namespace

const rte_flow_ops& flow_ops() {
    static constexpr rte_flow_ops kOps{.validate = validate_flow,
                                       .create = create_flow,
                                       .destroy = remove_flow,
                                       .flush = flush_flows,
                                       .query = query_flow,
                                       .isolate = isolate_flows};
    return kOps;
}

}  // namespace strider
