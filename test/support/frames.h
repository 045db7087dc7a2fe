// SPDX-License-Identifier: BSD-3-Clause
// The frame builder, under the tests' own names.
#pragma once

#include "app/frames/frames.h"

namespace strider::test {

using traffic::encapsulate, traffic::make_frame, traffic::make_frames;
using traffic::Frame, traffic::Frames, traffic::FrameSpec, traffic::Mac, traffic::Tunnel;
using traffic::kBroadcastMac, traffic::kFirstNicMac, traffic::kPeerMac, traffic::kSecondNicMac;
using traffic::kGreProtocol, traffic::kIcmp, traffic::kTcp, traffic::kUdp;

}  // namespace strider::test
