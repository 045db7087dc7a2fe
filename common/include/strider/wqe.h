// SPDX-License-Identifier: BSD-3-Clause
// Send WQEs: their segments as in the kernel's mlx5/qp.h, their sizes, and one writer for each.
// A writer fills contiguous memory and gives the address of the next segment.
#pragma once

#include <strider/big_endian.h>

#include <cstddef>
#include <cstring>

namespace strider {

// A WQE is sized in units and takes whole blocks of the ring.
inline constexpr uint32_t kUnitBytes = 16;
inline constexpr uint32_t kBlockBytes = 64;
inline constexpr uint32_t kUnitsPerBlock = kBlockBytes / kUnitBytes;
inline constexpr uint32_t kMaxWqeUnits = 60;  // the field holds 63; Linux and net_mlx5 stop here
inline constexpr uint32_t kMaxWqeBytes = kMaxWqeUnits * kUnitBytes;

enum class WqeOpcode : uint8_t { kNop = 0x00, kSend = 0x0a, kTso = 0x0e, kMultiPacket = 0x29 };

// When a WQE gives a CQE.
enum class Report : uint8_t { kEveryError = 0x00, kFirstError = 0x04, kAlways = 0x08 };

struct ControlSegment {
    Be32 index_opcode;  // bits 23:8 the producer counter, 7:0 the opcode
    Be32 queue_units;   // bits 31:8 the queue number, 5:0 the size
    uint8_t reserved[3];
    Report report;
    Be32 immediate;

    WqeOpcode opcode() const { return static_cast<WqeOpcode>(index_opcode.host()); }
    uint32_t units() const { return queue_units.host() & 0x3f; }
};
static_assert(sizeof(ControlSegment) == kUnitBytes && offsetof(ControlSegment, report) == 11);

// What the NIC does to a frame: the first half of the Ethernet segment.
struct Offloads {
    static constexpr uint8_t kInnerL3 = 0x10, kInnerL4 = 0x20, kL3 = 0x40, kL4 = 0x80;
    static constexpr uint8_t kInnerIpv6 = 0x01, kInnerUdp = 0x02;
    static constexpr uint8_t kOuterIpv6 = 0x10, kOuterUdp = 0x20;

    // For the software parser: where the headers start, in pairs of bytes.
    uint8_t outer_l4, outer_l3, inner_l4, inner_l3;
    uint8_t checksums;
    uint8_t parser_flags;
    Be16 mss;
};

struct EthernetSegment {
    Offloads offloads;
    Be32 metadata;
    Be16 inline_length;
    std::byte inline_start[2];  // the rest follows without a gap
};
static_assert(sizeof(EthernetSegment) == kUnitBytes && offsetof(Offloads, checksums) == 4);
inline constexpr uint32_t kInlineHeaderOffset = offsetof(EthernetSegment, inline_start);

struct PointerSegment {
    Be32 length;
    Be32 lkey;
    Be64 address;
};
static_assert(sizeof(PointerSegment) == kUnitBytes);

// An inline segment is a length with this bit set, then the data.
inline constexpr uint32_t kInlineBit = 0x8000'0000;
inline constexpr uint32_t kInlineDataOffset = sizeof(Be32);

constexpr size_t units_for(size_t bytes) {
    return (bytes + kUnitBytes - 1) / kUnitBytes;
}
constexpr uint32_t blocks_for(uint32_t units) {
    return (units + kUnitsPerBlock - 1) / kUnitsPerBlock;
}
constexpr size_t ethernet_units(size_t inline_length) {
    return units_for(kInlineHeaderOffset + inline_length);
}
constexpr size_t inline_units(size_t length) {
    return units_for(kInlineDataOffset + length);
}

template <class Value>
void store_at(std::byte* at, const Value& value) {
    std::memcpy(at, &value, sizeof value);
}

template <class Value>
Value load_from(const void* at) {
    Value value;
    std::memcpy(&value, at, sizeof value);
    return value;
}

// memcpy for the few bytes of a WQE: fixed-width moves, of which the last overlaps the one before,
// so that nothing outside either range is touched.
template <size_t kVectorBytes = 16>  // the widest move that the caller is compiled for
void copy_short(std::byte* to, const void* source, size_t length) {
    constexpr size_t kStep = 32;
    const auto* from = static_cast<const std::byte*>(source);
    const auto move = [&](size_t at) {
        if constexpr (kVectorBytes == kStep) {
            using Wide [[gnu::vector_size(kStep), gnu::aligned(1), gnu::may_alias]] = char;
            *reinterpret_cast<Wide*>(to + at) = *reinterpret_cast<const Wide*>(from + at);
        } else {
            std::memcpy(to + at, from + at, kStep);
        }
    };
    if (length - kStep <= kStep) [[likely]] {
        move(0);
        move(length - kStep);
    } else if (length > kStep) {
        for (size_t at = 0; at < length - kStep; at += kStep) move(at);
        move(length - kStep);
    } else if (length >= 16) {
        std::memcpy(to, from, 16);
        std::memcpy(to + length - 16, from + length - 16, 16);
    } else {
        std::memcpy(to, from, length);
    }
}

// `head` is the first eight bytes in host order. They are one store, as a doorbell soon loads them.
inline void write_control(std::byte* at, uint64_t head, Report report) {
    store_at(at, Be64::of(head));
    store_at(at + sizeof(Be64), Be64::of(uint64_t(report) << 32));
}

// The caller then copies `inline_length` bytes to at + kInlineHeaderOffset.
inline std::byte* write_ethernet(std::byte* at, Offloads offloads, size_t inline_length) {
    store_at(at, offloads);
    store_at(at + offsetof(EthernetSegment, metadata), Be64::of(inline_length << 16));
    return at + ethernet_units(inline_length) * kUnitBytes;
}

// The length must not be 0.
inline std::byte* write_pointer(std::byte* at, uint64_t address, uint32_t length, Be32 lkey) {
    store_at(at + offsetof(PointerSegment, length), Be32::of(length));
    store_at(at + offsetof(PointerSegment, lkey), lkey);
    store_at(at + offsetof(PointerSegment, address), Be64::of(address));
    return at + sizeof(PointerSegment);
}

// The caller then copies `length` bytes to at + kInlineDataOffset.
inline std::byte* write_inline_length(std::byte* at, size_t length) {
    store_at(at, Be32::of(kInlineBit | length));
    return at + inline_units(length) * kUnitBytes;
}

template <size_t kVectorBytes = 16>
std::byte* write_inline(std::byte* at, const void* data, size_t length) {
    copy_short<kVectorBytes>(at + kInlineDataOffset, data, length);
    return write_inline_length(at, length);
}

}  // namespace strider
