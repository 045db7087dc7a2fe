// SPDX-License-Identifier: BSD-3-Clause
// Numbered frames, whose length and content follow from their number, and a check of what is left.
#pragma once

#include <cstring>
#include <random>
#include <span>

#include "test/support/frames.h"

namespace strider::test {

class NumberedTraffic {
public:
    NumberedTraffic() {
        std::mt19937 random(0);
        for (uint8_t& byte : noise_) byte = random();
    }

    std::span<const uint8_t> next() {
        const uint64_t number = made++;
        std::memcpy(&frame_[kNumberAt], &number, sizeof number);
        std::memcpy(&frame_[kNoiseAt], noise_of(number), length_of(number) - kNoiseAt);
        return {frame_.data(), length_of(number)};
    }

    // Frames may be missing, but none may be damaged, doubled or overtaken.
    void check(std::span<const uint8_t> frame) {
        uint64_t number = 0;
        if (frame.size() >= kNoiseAt) std::memcpy(&number, &frame[kNumberAt], sizeof number);
        const bool intact =
            number < made && frame.size() == length_of(number) &&
            std::memcmp(frame.data(), frame_.data(), kNumberAt) == 0 &&
            std::memcmp(&frame[kNoiseAt], noise_of(number), frame.size() - kNoiseAt) == 0;
        damaged += !intact;
        misordered += intact && number < expected_;
        expected_ = number + 1;
        ++delivered;
    }

    uint64_t made = 0;
    uint64_t delivered = 0;
    uint64_t damaged = 0;
    uint64_t misordered = 0;

private:
    static constexpr size_t kNumberAt = 14;
    static constexpr size_t kNoiseAt = kNumberAt + sizeof(uint64_t);
    static constexpr size_t kLongest = 1514;

    static uint64_t scrambled(uint64_t number) { return number * 0x9e3779b97f4a7c15 >> 32; }

    // Mostly short, as the fast paths like, with every length now and then.
    static size_t length_of(uint64_t number) {
        const uint64_t dice = scrambled(number);
        return 60 + (dice >> 8) % (dice % 8 == 0 ? kLongest - 59 : 80);
    }
    const uint8_t* noise_of(uint64_t number) const { return &noise_[scrambled(number) % kLongest]; }

    Frame frame_ = make_frame({.length = kLongest, .ether_type = 0x88b5});
    std::array<uint8_t, 2 * kLongest> noise_;
    uint64_t expected_ = 0;
};

}  // namespace strider::test
