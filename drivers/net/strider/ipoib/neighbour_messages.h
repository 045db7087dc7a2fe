// SPDX-License-Identifier: BSD-3-Clause
// ARP and IPv6 neighbour discovery as an Ethernet application speaks them. Such messages hold
// 6-byte addresses, so they never go on the wire: the driver answers them itself.
#pragma once

#include <rte_mbuf.h>

#include "drivers/net/strider/ipoib/fabric.h"

namespace strider {

// As much of a frame as tells where it goes and what it asks. Past a short frame's end it is zero.
class FrameHead {
public:
    explicit FrameHead(const rte_mbuf& packet);

    const MacAddress& destination() const { return ethernet_.destination; }
    uint16_t ether_type() const { return ethernet_.type.host(); }
    std::optional<IpAddress> ip_destination() const;

    // Any ARP packet, neighbour solicitation or neighbour advertisement.
    bool is_neighbour_message() const;
    // Nothing for a reply, an announcement or a probe for duplicates, which are the kernel's job.
    std::optional<NeighbourQuery> query() const;

private:
    struct {
        MacAddress destination;
        MacAddress source;
        Be16 type;
    } ethernet_{};
    std::array<uint8_t, 64> payload_{};
};

constexpr uint32_t kLongestAnswer = 86;

// Writes an ARP reply or a neighbour advertisement, and gives its length.
uint32_t write_answer(const NeighbourQuery& answered, std::byte* frame);

}  // namespace strider
