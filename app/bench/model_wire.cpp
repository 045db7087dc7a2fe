// SPDX-License-Identifier: BSD-3-Clause
#include <strider/sim.h>
#include <x86intrin.h>

#include <array>

#include "app/bench/failure.h"
#include "app/bench/wire.h"

namespace strider::bench {
namespace {

class ModelWire : public Wire {
public:
    ModelWire(std::string nic, bool infiniband, const bool& cold)
        : nic_(std::move(nic)), infiniband_(infiniband), cold_(cold) {}

    void deliver(Traffic& traffic, uint32_t first, uint32_t count) override {
        for (uint32_t serial = first; serial != first + count; ++serial) {
            const auto frame = traffic.frame(serial);
            strider_sim_arrive(nic_.c_str(), frame.data(), frame.size());
        }
        step(nullptr);
    }

    bool wait_for_late_packets() override { return false; }

    void collect(uint32_t frames, Frames* seen) override {
        const uint64_t before = strider_sim_counter(nic_.c_str(), "tx_frames");
        step(seen);
        const uint64_t sent = strider_sim_counter(nic_.c_str(), "tx_frames") - before;
        if (sent != frames) fail("the NIC sent {} frames of {}", sent, frames);
        if (seen == nullptr || !infiniband_) return;
        for (Frame& frame : *seen) frame = datagram_as_ethernet(frame);
    }

private:
    void step(Frames* seen) {
        strider_sim_on_transmit(nic_.c_str(), seen != nullptr ? keep_frame : nullptr, seen);
        strider_sim_on_dma_write(nic_.c_str(), cold_ ? note_write : nullptr, this);
        strider_sim_step();
        strider_sim_on_transmit(nic_.c_str(), nullptr, nullptr);
        strider_sim_on_dma_write(nic_.c_str(), nullptr, nullptr);

        std::array<char, 1024> violation{};
        if (strider_sim_take_violation(violation.data(), violation.size()) != 0) {
            fail("{}", violation.data());
        }
        // Only now, since the model's later writes would prefetch earlier lines back in.
        for (const uintptr_t line : written_) _mm_clflush(reinterpret_cast<const void*>(line));
        written_.clear();
    }

    static void keep_frame(void* seen, const uint8_t* frame, size_t length) {
        static_cast<Frames*>(seen)->emplace_back(frame, frame + length);
    }

    static void note_write(void* wire, const void* address, size_t length) {
        const auto start = reinterpret_cast<uintptr_t>(address);
        for (uintptr_t line = start - start % RTE_CACHE_LINE_SIZE; line < start + length;
             line += RTE_CACHE_LINE_SIZE) {
            static_cast<ModelWire*>(wire)->written_.push_back(line);
        }
    }

    std::string nic_;
    bool infiniband_;
    const bool& cold_;
    std::vector<uintptr_t> written_;
};

}  // namespace

std::unique_ptr<Wire> make_model_wire(const std::string& nic, bool infiniband, const bool& cold) {
    return std::make_unique<ModelWire>(nic, infiniband, cold);
}

}  // namespace strider::bench
