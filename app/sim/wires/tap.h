// SPDX-License-Identifier: BSD-3-Clause
// A tap device, which puts Linux at the far end of a wire.
#pragma once

#include <string>
#include <vector>

#include "app/sim/state/frame_queue.h"
#include "app/sim/state/unique_fd.h"

namespace strider::sim {

class Tap {
public:
    // Attaches to the device, making it if need be, and sets it up.
    explicit Tap(const std::string& name);

    [[nodiscard]] int fd() const { return device_.get(); }
    // False once the device has been deleted, as happens with its network namespace.
    [[nodiscard]] bool attached() const { return attached_; }
    // Lost if the device is down.
    void send(Frame frame) const;
    // Moves what Linux has sent, until the queue is congested. False if there was nothing.
    bool receive_into(FrameQueue& queue);

private:
    UniqueFd device_;
    std::vector<uint8_t> buffer_;
    bool attached_ = true;
};

}  // namespace strider::sim
