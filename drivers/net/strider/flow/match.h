// SPDX-License-Identifier: BSD-3-Clause
// What a steering rule matches: a value and a mask, in the NIC's own format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace strider {

enum class Headers : uint16_t { kOuter = 0, kInner = 1024 };

// A place in fte_match_param of the kernel's mlx5_ifc.h, in bits from its start.
struct Field {
    uint16_t offset;
    uint16_t width;

    constexpr Field in(Headers headers) const {
        return {static_cast<uint16_t>(offset + static_cast<uint16_t>(headers)), width};
    }
};

namespace field {

// Each of these exists in the outer headers and, through Field::in(), in the inner ones.
constexpr Field kSourceMac{0x00, 48};
constexpr Field kEtherType{0x30, 16};  // the one after any VLAN tag
constexpr Field kDestinationMac{0x40, 48};
constexpr Field kGroupBit{0x47, 1};  // of the destination MAC address
constexpr Field kVlanControl{0x70, 16};
constexpr Field kVlanDropEligible{0x73, 1};
constexpr Field kVlanId{0x74, 12};
constexpr Field kIpProtocol{0x80, 8};
constexpr Field kTrafficClass{0x88, 8};
constexpr Field kTagged{0x90, 1};
constexpr Field kFragment{0x92, 1};
constexpr Field kIpVersion{0x93, 4};
constexpr Field kTcpFlags{0x97, 9};
constexpr Field kTcpSource{0xa0, 16};
constexpr Field kTcpDestination{0xb0, 16};
constexpr Field kHopLimit{0xd8, 8};
constexpr Field kUdpSource{0xe0, 16};
constexpr Field kUdpDestination{0xf0, 16};
constexpr Field kIpv6Source{0x100, 128};
constexpr Field kIpv4Source{0x160, 32};
constexpr Field kIpv6Destination{0x180, 128};
constexpr Field kIpv6GroupByte{0x180, 8};  // of the destination; 0xff in a multicast address
constexpr Field kIpv4Destination{0x1e0, 32};

// These lie between the two sets of headers.
constexpr Field kGreProtocol{0x270, 16};
constexpr Field kVxlanId{0x2a0, 24};
constexpr Field flow_label(Headers headers) {
    return headers == Headers::kOuter ? Field{0x2ec, 20} : Field{0x30c, 20};
}

}  // namespace field

// A set of packets. It starts as all of them, and each add() narrows it, or gives false if no
// packet would be left. The value never has a bit that the mask lacks, which the kernel demands.
class Match {
public:
    static constexpr size_t kBlockSize = 64;  // outer headers, tunnel fields, inner headers
    using Bytes = std::array<uint8_t, 3 * kBlockSize>;

    // For fields of up to 32 bits, in host order.
    bool add(Field field, uint32_t value, uint32_t mask = ~0U);
    uint32_t value(Field field) const { return read(value_, field); }
    uint32_t mask(Field field) const { return read(mask_, field); }
    bool is(Field field, uint32_t value) const;

    // For fields of whole bytes, in network order.
    bool add_bytes(Field field, const void* value, const void* mask);
    void copy_bytes(Field field, void* value, void* mask) const;

    // An EtherType that means IP is kept as an IP version, so that equal sets compare equal.
    bool add_ether_type(Headers headers, uint16_t value, uint16_t mask = 0xffff);
    bool add_ip_version(Headers headers, unsigned version);
    unsigned ip_version(Headers headers) const { return value(field::kIpVersion.in(headers)); }

    const Bytes& value() const { return value_; }
    const Bytes& mask() const { return mask_; }
    size_t hash() const;
    bool operator==(const Match&) const = default;

private:
    static uint32_t read(const Bytes& bytes, Field field);
    static void write(Bytes& bytes, Field field, uint32_t bits);

    Bytes value_{};
    Bytes mask_{};
};

}  // namespace strider
