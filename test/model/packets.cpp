// SPDX-License-Identifier: BSD-3-Clause
#include "test/model/packets.h"

#include <algorithm>
#include <numeric>

namespace model_test {
namespace {

Bytes checksum_of(const Bytes& bytes) {
    uint64_t sum = 0;
    for (size_t at = 0; at < bytes.size(); ++at) sum += at % 2 == 0 ? 256 * bytes[at] : bytes[at];
    return be(2, 0xffff - sum % 0xffff);
}

}  // namespace

Bytes be(size_t width, uint64_t value) {
    Bytes bytes(width);
    for (size_t at = width; at-- > 0; value >>= 8) bytes[at] = static_cast<uint8_t>(value);
    return bytes;
}

uint64_t field(const Bytes& bytes, size_t offset, size_t width) {
    uint64_t value = 0;
    for (const uint8_t byte : slice(bytes, offset, width)) value = value << 8 | byte;
    return value;
}

Bytes slice(const Bytes& bytes, size_t offset, size_t length) {
    Bytes part(length);
    for (size_t at = 0; at < length; ++at) part[at] = bytes.at(offset + at);
    return part;
}

Bytes join(std::initializer_list<Bytes> parts) {
    Bytes whole;
    for (const Bytes& part : parts) whole.insert(whole.end(), part.begin(), part.end());
    return whole;
}

Bytes patched(Bytes bytes, size_t offset, const Bytes& patch) {
    for (const uint8_t byte : patch) bytes.at(offset++) = byte;
    return bytes;
}

Bytes pattern(size_t length, uint8_t first) {
    Bytes bytes(length);
    std::iota(bytes.begin(), bytes.end(), first);
    return bytes;
}

Bytes tcp(const Bytes& payload, uint32_t sequence, uint8_t flags, uint16_t source,
          uint16_t destination) {
    return join({be(2, source),
                 be(2, destination),
                 be(4, sequence),
                 be(4, 1),
                 {0x50, flags},
                 be(2, 512),
                 be(4, 0),
                 payload});
}

Bytes udp(const Bytes& payload, uint16_t destination) {
    return join({be(2, 1234), be(2, destination), be(2, 8 + payload.size()), be(2, 0), payload});
}

Bytes Ip::wrap(uint8_t protocol, Bytes segment) const {
    if (l4_checksum && protocol != kGre) {
        const Bytes pseudo = join({source, destination, be(2, protocol), be(2, segment.size())});
        segment = patched(segment, protocol == kTcp ? 16 : 6, checksum_of(join({pseudo, segment})));
    }
    if (source.size() == 16) {
        return join(
            {be(4, 6U << 28), be(2, segment.size()), {protocol, 64}, source, destination, segment});
    }
    const Bytes header = join({{0x45, 0},
                               be(2, 20 + segment.size()),
                               be(2, id),
                               {0, 0, 64, protocol, 0, 0},
                               source,
                               destination});
    return join({patched(header, 10, checksum_of(header)), segment});
}

Bytes ethernet(const Bytes& ip_packet, uint64_t destination) {
    return join({be(6, destination), be(6, 0x020000000099),
                 be(2, ip_packet[0] >> 4 == 6 ? 0x86dd : 0x0800), ip_packet});
}

Bytes tagged(const Bytes& frame, uint16_t tag) {
    return join(
        {slice(frame, 0, 12), be(2, 0x8100), be(2, tag), slice(frame, 12, frame.size() - 12)});
}

Bytes udp_frame(size_t length, uint16_t port) {
    return ethernet(Ip{}.wrap(kUdp, udp(pattern(length - 42, static_cast<uint8_t>(length)), port)));
}

}  // namespace model_test
