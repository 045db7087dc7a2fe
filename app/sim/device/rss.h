// SPDX-License-Identifier: BSD-3-Clause
// Receive side scaling: the Toeplitz hash over the fields that a hash QP names.
#pragma once

#include <array>
#include <cstdint>

#include "app/sim/device/packet.h"

namespace strider::sim {

struct RssConfig {
    std::array<uint8_t, 40> key{};
    uint64_t fields = 0;  // mlx5_rx_hash_fields
};

struct RssHash {
    uint32_t value = 0;
    uint8_t type = 0;  // as in the CQE
};

// Fields that the packet lacks are left out. One of another IP version is not hashed.
RssHash rss_hash(const RssConfig& config, Frame frame, const Headers& headers);

}  // namespace strider::sim
