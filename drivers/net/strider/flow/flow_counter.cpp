// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/flow_counter.h"

#include "drivers/net/strider/flow/created.h"

namespace strider {

std::shared_ptr<ibv_counters> FlowCounter::attach(ibv_context* context) {
    if (counters_ != nullptr) return counters_;
    ibv_counters_init_attr attributes{};
    CountersHandle counters(
        created_for_steering(ibv_create_counters(context, &attributes), "create a flow counter"));
    for (ibv_counter_attach_attr point : {ibv_counter_attach_attr{IBV_COUNTER_PACKETS, 0},
                                          ibv_counter_attach_attr{IBV_COUNTER_BYTES, 1}}) {
        check(ibv_attach_counters_point_flow(counters.get(), &point, nullptr),
              "describe a flow counter");
    }
    counters_ = std::move(counters);
    return counters_;
}

void FlowCounter::detach() noexcept {
    counters_.reset();
    last_reading_ = {};
}

FlowCounter::Totals FlowCounter::read() {
    const bool has_flows = counters_.use_count() > 1;
    if (!has_flows) return totals_;
    std::array<uint64_t, 2> reading{};
    check(ibv_read_counters(counters_.get(), reading.data(), reading.size(), 0),
          "read a flow counter");
    totals_.packets += reading[0] - last_reading_[0];
    totals_.bytes += reading[1] - last_reading_[1];
    last_reading_ = reading;
    return totals_;
}

}  // namespace strider
