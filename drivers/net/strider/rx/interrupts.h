// SPDX-License-Identifier: BSD-3-Clause
// Rx interrupts: a completion channel for each queue, which DPDK lets the application wait on.
#pragma once

#include <vector>

#include "drivers/net/strider/port.h"

namespace strider {

// It lasts from the port's start to its stop, so a queue keeps its descriptor when its CQ changes.
class RxInterrupts {
public:
    explicit RxInterrupts(Port& port);
    RxInterrupts(const RxInterrupts&) = delete;
    RxInterrupts& operator=(const RxInterrupts&) = delete;
    ~RxInterrupts();

    ibv_comp_channel* channel(uint16_t queue) const { return channels_.at(queue).get(); }

private:
    struct FreeHandle {
        void operator()(rte_intr_handle* handle) const noexcept;
    };

    Port& port_;
    std::vector<ChannelHandle> channels_;
    std::unique_ptr<rte_intr_handle, FreeHandle> handle_;
};

}  // namespace strider
