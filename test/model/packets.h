// SPDX-License-Identifier: BSD-3-Clause
// Byte strings for the model's tests, and the frames that they use most.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "app/frames/frames.h"

namespace model_test {

using Bytes = strider::traffic::Frame;
using strider::traffic::encapsulate, strider::traffic::Tunnel;
using strider::traffic::Frames, strider::traffic::FrameSpec, strider::traffic::make_frame;
using strider::traffic::kGreProtocol, strider::traffic::kTcp;

// `value` in `width` big-endian bytes.
Bytes be(size_t width, uint64_t value);
uint64_t field(const Bytes& bytes, size_t offset, size_t width);
Bytes slice(const Bytes& bytes, size_t offset, size_t length);
Bytes join(std::initializer_list<Bytes> parts);
Bytes patched(Bytes bytes, size_t offset, const Bytes& patch);
Bytes pattern(size_t length, uint8_t first = 0);

Bytes udp_frame(size_t length, uint16_t port = 9);
Bytes tcp_frame(const Bytes& payload = {}, FrameSpec spec = {});
Bytes tagged(const Bytes& frame, uint16_t tag);
Bytes without_ethernet(const Bytes& frame);

}  // namespace model_test
