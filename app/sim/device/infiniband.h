// SPDX-License-Identifier: BSD-3-Clause
// InfiniBand unreliable datagrams as they are on the wire, from LRH to VCRC.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "app/sim/device/host.h"

namespace strider::sim {

constexpr uint32_t kMulticastQpn = 0xffffff;
constexpr uint16_t kFirstMulticastLid = 0xc000;
constexpr size_t kGrhBytes = 40;

struct Datagram {
    uint16_t source_lid = 0;
    uint16_t destination_lid = 0;
    uint8_t service_level = 0;
    uint16_t pkey = 0xffff;
    uint32_t source_qpn = 0;
    uint32_t destination_qpn = 0;
    uint32_t qkey = 0;
    uint32_t sequence = 0;
    bool has_grh = false;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 0;
    uint32_t flow_label = 0;
    Gid source_gid{};
    Gid destination_gid{};
    Frame payload{};  // starts with the IPoIB header
};

// Writes kGrhBytes.
void encode_grh(const Datagram& datagram, uint8_t* grh);

// Replaces the content of `packet`.
void encode_datagram(const Datagram& datagram, std::vector<uint8_t>& packet);

// Gives nothing for a packet that is not a whole UD send. The payload points into `packet`.
std::optional<Datagram> decode_datagram(Frame packet);

}  // namespace strider::sim
