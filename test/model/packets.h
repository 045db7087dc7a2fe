// SPDX-License-Identifier: BSD-3-Clause
// Builds packets for the model's tests, with arithmetic of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace model_test {

using Bytes = std::vector<uint8_t>;
using Frames = std::vector<Bytes>;

constexpr uint8_t kTcp = 6;
constexpr uint8_t kUdp = 17;
constexpr uint8_t kGre = 47;

// `value` in `width` big-endian bytes.
Bytes be(size_t width, uint64_t value);
uint64_t field(const Bytes& bytes, size_t offset, size_t width);
Bytes slice(const Bytes& bytes, size_t offset, size_t length);
Bytes join(std::initializer_list<Bytes> parts);
Bytes patched(Bytes bytes, size_t offset, const Bytes& patch);
Bytes pattern(size_t length, uint8_t first = 0);

Bytes tcp(const Bytes& payload, uint32_t sequence = 1000, uint8_t flags = 0x10,
          uint16_t source = 1234, uint16_t destination = 80);
Bytes udp(const Bytes& payload, uint16_t destination = 9);

// An IP packet with right checksums. Addresses of 4 bytes make it IPv4, and of 16 IPv6.
struct Ip {
    Bytes source = {10, 0, 0, 1};
    Bytes destination = {10, 0, 0, 2};
    uint16_t id = 7;
    bool l4_checksum = true;

    [[nodiscard]] Bytes wrap(uint8_t protocol, Bytes segment) const;
};
inline const Ip kIpv6{pattern(16, 0x20), pattern(16, 0x40)};

// The EtherType follows the packet's version.
Bytes ethernet(const Bytes& ip_packet, uint64_t destination = 0x020000000001);
Bytes tagged(const Bytes& frame, uint16_t tag);
Bytes udp_frame(size_t length, uint16_t port = 9);

}  // namespace model_test
