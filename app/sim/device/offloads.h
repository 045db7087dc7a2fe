// SPDX-License-Identifier: BSD-3-Clause
// What the NIC does to a packet as it sends it: checksums and TCP segmentation.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "app/sim/device/packet.h"
#include "app/sim/device/send_wqe.h"
#include "app/sim/device/settings.h"

namespace strider::sim {

bool asks_for_offloads(const SendWqe& wqe);

// Finds the headers with the NIC's own parser and the WQE's software parser. Throws WqeFault.
Headers locate_headers(const NicSettings& nic, const SendWqe& wqe, Frame packet);

void fill_checksums(const NicSettings& nic, const SendWqe& wqe, const Headers& headers,
                    std::span<uint8_t> frame);

// Throws WqeFault unless the packet can be segmented.
size_t count_tso_frames(const NicSettings& nic, const SendWqe& wqe, const Headers& headers,
                        Frame packet);

void build_tso_frame(const NicSettings& nic, const SendWqe& wqe, const Headers& headers,
                     Frame packet, size_t index, std::vector<uint8_t>& frame);

}  // namespace strider::sim
