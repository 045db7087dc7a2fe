// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/filters.h"

#include <netinet/in.h>
#include <rte_vxlan.h>

#include <bit>

namespace strider {
namespace {

constexpr MacAddress kBroadcast = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
constexpr MacAddress kAnyGroup = {0x01};
constexpr MacAddress kIpv6Groups = {0x33, 0x33};
constexpr MacAddress kIpv6GroupsMask = {0xff, 0xff};

Match destination_match(const MacAddress& value, const MacAddress& mask) {
    Match match;
    match.add_bytes(field::kDestinationMac, value.data(), mask.data());
    return match;
}

Match ip_match(Match match, unsigned version, uint8_t protocol = 0) {
    match.add_ip_version(Headers::kOuter, version);
    if (protocol != 0) match.add(field::kIpProtocol, protocol);
    return match;
}

// The kernel keeps ARP and ICMPv6, and so answers for the application. It ties a rule to the
// netdev's QPN unless the rule is for a group, so what comes through a group needs its own rules.
std::vector<Match> ipoib_matches(const Filters& filters) {
    std::vector<Match> matches{ip_match({}, 4), ip_match({}, 6, IPPROTO_TCP),
                               ip_match({}, 6, IPPROTO_UDP)};
    const auto add_ipv4 = [&](uint32_t destination, uint32_t mask) {
        Match& match = matches.emplace_back(ip_match({}, 4));
        match.add(field::kGroupBit, 1);
        match.add(field::kIpv4Destination, destination, mask);
    };
    add_ipv4(INADDR_UNSPEC_GROUP, 0xf000'0000);
    for (const uint32_t broadcast : filters.ipv4_broadcasts) add_ipv4(broadcast, ~0U);
    matches.emplace_back(ip_match({}, 6, IPPROTO_UDP)).add(field::kIpv6GroupByte, 0xff);
    return matches;
}

}  // namespace

std::vector<Match> accepted_matches(const Filters& filters, const Capabilities& capabilities) {
    if (filters.isolated) return {};
    if (capabilities.infiniband) return ipoib_matches(filters);
    if (filters.promiscuous) return {Match{}};

    std::vector<Match> matches;
    if (filters.all_multicast) {
        matches = {destination_match(kAnyGroup, kAnyGroup)};
    } else {
        // IPv6 groups are always on, as with net_mlx5: neighbour discovery is its broadcast.
        matches = {destination_match(kBroadcast, kBroadcast),
                   destination_match(kIpv6Groups, kIpv6GroupsMask)};
    }
    for (const MacAddress& address : filters.addresses) {
        if (address != kBroadcast) matches.push_back(destination_match(address, kBroadcast));
    }
    return matches;
}

std::vector<Match> refused_vlan_matches(const Filters& filters) {
    if (filters.isolated || !filters.filter_vlans) return {};
    std::vector<Match> matches;
    // Id 0 only carries a priority, and passes like an untagged frame.
    for (uint32_t first = 1; first < filters.vlans.size();) {
        uint32_t run = 0;
        const uint32_t alignment = first & -first;
        while (run < alignment && !filters.vlans[first + run]) ++run;
        if (run == 0) {
            ++first;
            continue;
        }
        const uint32_t size = std::bit_floor(run);
        Match& match = matches.emplace_back();
        match.add(field::kTagged, 1);
        match.add(field::kVlanId, first, ~(size - 1));
        first += size;
    }
    return matches;
}

std::vector<Match> tunnel_matches(const Match& match, const Capabilities& capabilities) {
    std::vector<Match> matches;
    for (const unsigned version : {4, 6}) {
        if (capabilities.gre) matches.push_back(ip_match(match, version, IPPROTO_GRE));
        if (capabilities.vxlan) {
            matches.push_back(ip_match(match, version, IPPROTO_UDP));
            matches.back().add(field::kUdpDestination, RTE_VXLAN_DEFAULT_PORT);
        }
    }
    return matches;
}

}  // namespace strider
