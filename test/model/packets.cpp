// SPDX-License-Identifier: BSD-3-Clause
#include "test/model/packets.h"

#include <numeric>

namespace model_test {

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

Bytes udp_frame(size_t length, uint16_t port) {
    return make_frame({.length = length, .seed = uint32_t(length), .destination_port = port});
}

Bytes tcp_frame(const Bytes& payload, FrameSpec spec) {
    spec.protocol = kTcp;
    return make_frame(spec, payload);
}

Bytes tagged(const Bytes& frame, uint16_t tag) {
    return join(
        {slice(frame, 0, 12), be(2, 0x8100), be(2, tag), slice(frame, 12, frame.size() - 12)});
}

Bytes without_ethernet(const Bytes& frame) {
    return slice(frame, 14, frame.size() - 14);
}

}  // namespace model_test
