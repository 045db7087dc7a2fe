// SPDX-License-Identifier: BSD-3-Clause
// Reads a send WQE, and checks all that can be checked without its data.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "app/sim/device/host.h"
#include "app/sim/device/memory.h"

namespace strider::sim {

constexpr size_t kBlockBytes = 64;
constexpr size_t kUnitBytes = 16;
constexpr size_t kMaxWqeUnits = 60;

enum class WqeOpcode : uint8_t { kNop = 0, kSend = 0x0a, kTso = 0x0e, kEmpw = 0x29 };

// Thrown for a WQE that breaks a rule.
struct WqeFault {
    int rule;
    std::string text;
};

// The first 8 bytes of a WQE, which are also its doorbell.
struct WqeHead {
    static WqeHead load(const uint8_t* bytes);
    [[nodiscard]] uint32_t blocks() const { return units == 0 ? 1 : (units % 64 + 3) / 4; }

    uint8_t modifier;
    uint16_t index;
    WqeOpcode opcode;
    uint32_t queue;
    uint8_t units;
};

struct DataSegment {
    Pointer pointer;             // of an inline segment, only the length
    const uint8_t* inline_data;  // null for a pointer segment
};

// Points into the bytes that it was decoded from.
class SendWqe {
public:
    SendWqe(Frame bytes, bool underlay);

    [[nodiscard]] std::span<const DataSegment> segments() const {
        return {segments_.data(), segment_count_};
    }

    WqeHead head;
    const uint8_t* address_vector = nullptr;  // 48 bytes, on an underlay QP
    std::array<uint8_t, 4> parser_offsets{};  // outer L4, outer L3, inner L4, inner L3
    uint8_t checksum_flags = 0;
    uint8_t parser_flags = 0;
    uint16_t mss = 0;
    Frame inline_header;

private:
    Frame read_address_vector(Frame rest);
    Frame read_ethernet_segment(Frame rest);
    void read_data_segments(Frame rest);

    std::array<DataSegment, kMaxWqeUnits> segments_;  // not cleared, for speed
    size_t segment_count_ = 0;
};

// The control segment in words, then the whole WQE in hexadecimal.
std::string describe_wqe(Frame bytes);

}  // namespace strider::sim
