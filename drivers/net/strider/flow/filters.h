// SPDX-License-Identifier: BSD-3-Clause
// What a port receives where no rte_flow rule decides.
#pragma once

#include <bitset>
#include <set>
#include <vector>

#include "common/capabilities.h"
#include "common/ipoib_address.h"
#include "drivers/net/strider/flow/match.h"

namespace strider {

using VlanSet = std::bitset<4096>;

struct Filters {
    std::set<MacAddress> addresses;      // unicast and multicast
    std::set<uint32_t> ipv4_broadcasts;  // on InfiniBand, those of the netdev's subnets
    bool promiscuous = false;
    bool all_multicast = false;
    bool isolated = false;
    bool filter_vlans = false;
    VlanSet vlans;

    bool operator==(const Filters&) const = default;
};

// The packets to receive. The matches may overlap, but no two are equal.
std::vector<Match> accepted_matches(const Filters& filters, const Capabilities& capabilities);

// The tagged frames to leave to the kernel even so, as the fewest prefixes of the VLAN id. Keeping
// these apart from the addresses lets untagged frames pass, and adds rules instead of multiplying.
std::vector<Match> refused_vlan_matches(const Filters& filters);

// The parts of a match that are tunnels whose inner headers the NIC can hash.
std::vector<Match> tunnel_matches(const Match& match, const Capabilities& capabilities);

}  // namespace strider
