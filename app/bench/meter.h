// SPDX-License-Identifier: BSD-3-Clause
// Adds up what the measured regions of one run cost.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace strider::bench {

// The driver's own calls, and the application freeing what the driver gave it.
enum class Phase : uint8_t { kBurst, kFree };

class Meter {
public:
    // Callgrind counts the instructions of the `counted` phase.
    explicit Meter(std::optional<Phase> counted = {}) : counted_(counted) {}

    template <typename Region>
    void measure(Phase phase, Region region) {
        run(
            phase, [](void* closure) { (*static_cast<Region*>(closure))(); }, &region);
    }
    void add_packets(uint32_t count) { packets_ += count; }

    [[nodiscard]] uint64_t packets() const { return packets_; }
    // Without the timer's own cost, taken at its lowest.
    [[nodiscard]] double ticks_per_packet(Phase phase) const;

private:
    struct Total {
        uint64_t ticks = 0;
        uint64_t regions = 0;
    };
    void run(Phase phase, void (*region)(void*), void* closure);
    static double timer_cost();

    std::optional<Phase> counted_;
    std::array<Total, 2> totals_{};
    uint64_t packets_ = 0;
};

}  // namespace strider::bench
