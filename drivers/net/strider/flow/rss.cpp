// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/rss.h"

#include <infiniband/verbs.h>
#include <rte_ethdev.h>

#include <bit>

namespace strider {
namespace {

// The RTE_ETH_RSS_* bits that ask for a hash of one IP version.
struct Family {
    unsigned version;
    uint64_t any;
    uint64_t tcp;
    uint64_t udp;
    uint64_t source;  // IBV_RX_HASH_*
    uint64_t destination;
};

constexpr Family kFamilies[] = {
    {4, RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_OTHER,
     RTE_ETH_RSS_NONFRAG_IPV4_TCP, RTE_ETH_RSS_NONFRAG_IPV4_UDP, IBV_RX_HASH_SRC_IPV4,
     IBV_RX_HASH_DST_IPV4},
    {6,
     RTE_ETH_RSS_IPV6 | RTE_ETH_RSS_FRAG_IPV6 | RTE_ETH_RSS_NONFRAG_IPV6_OTHER |
         RTE_ETH_RSS_IPV6_EX,
     RTE_ETH_RSS_NONFRAG_IPV6_TCP | RTE_ETH_RSS_IPV6_TCP_EX,
     RTE_ETH_RSS_NONFRAG_IPV6_UDP | RTE_ETH_RSS_IPV6_UDP_EX, IBV_RX_HASH_SRC_IPV6,
     IBV_RX_HASH_DST_IPV6},
};

// Asking for only the source and for only the destination at once means both.
uint64_t chosen_ends(bool only_source, bool only_destination, uint64_t source,
                     uint64_t destination) {
    if (only_source == only_destination) return source | destination;
    return only_source ? source : destination;
}

uint64_t hash_fields_for(const Match& match, uint64_t types, Headers headers) {
    const auto ports = [&](uint64_t source, uint64_t destination) {
        return chosen_ends(types & RTE_ETH_RSS_L4_SRC_ONLY, types & RTE_ETH_RSS_L4_DST_ONLY, source,
                           destination);
    };
    for (const Family& family : kFamilies) {
        if (match.ip_version(headers) != family.version) continue;
        const uint64_t addresses =
            (headers == Headers::kInner ? uint64_t{IBV_RX_HASH_INNER} : 0) |
            chosen_ends(types & RTE_ETH_RSS_L3_SRC_ONLY, types & RTE_ETH_RSS_L3_DST_ONLY,
                        family.source, family.destination);
        const Field protocol = field::kIpProtocol.in(headers);
        if ((types & family.tcp) != 0 && match.is(protocol, IPPROTO_TCP))
            return addresses | ports(IBV_RX_HASH_SRC_PORT_TCP, IBV_RX_HASH_DST_PORT_TCP);
        if ((types & family.udp) != 0 && match.is(protocol, IPPROTO_UDP))
            return addresses | ports(IBV_RX_HASH_SRC_PORT_UDP, IBV_RX_HASH_DST_PORT_UDP);
        if ((types & family.any) != 0) return addresses;
    }
    return 0;
}

}  // namespace

std::vector<uint16_t> even_table(std::span<const uint16_t> queues, size_t full_size) {
    std::vector<uint16_t> table(std::has_single_bit(queues.size()) ? queues.size() : full_size);
    for (size_t i = 0; i < table.size(); ++i) table[i] = queues[i % queues.size()];
    return table;
}

uint64_t supported_rss_types(const Capabilities& capabilities) {
    if (capabilities.max_rss_table == 0) return 0;
    uint64_t types = RTE_ETH_RSS_L3_SRC_ONLY | RTE_ETH_RSS_L3_DST_ONLY | RTE_ETH_RSS_L4_SRC_ONLY |
                     RTE_ETH_RSS_L4_DST_ONLY | RTE_ETH_RSS_LEVEL_OUTERMOST;
    for (const Family& family : kFamilies) types |= family.any | family.tcp | family.udp;
    if ((capabilities.rss_hash_fields & IBV_RX_HASH_INNER) != 0 &&
        (capabilities.vxlan || capabilities.gre))
        types |= RTE_ETH_RSS_LEVEL_INNERMOST;
    return types;
}

unsigned layer_of(const Match& match, Headers headers) {
    if (match.mask(field::kIpProtocol.in(headers)) == 0xff) return 2;
    return match.ip_version(headers) != 0 ? 1 : 0;
}

std::vector<Variant> expand(const Match& match, uint64_t types, Headers headers) {
    std::vector<Variant> variants{{match, hash_fields_for(match, types, headers)}};
    const auto add_if_different = [&](const Match& narrower, uint64_t wider_fields) {
        const uint64_t fields = hash_fields_for(narrower, types, headers);
        if (fields != wider_fields) variants.push_back({narrower, fields});
        return fields;
    };
    for (const Family& family : kFamilies) {
        Match network = match;
        if (!network.add_ip_version(headers, family.version)) continue;
        const uint64_t network_fields = add_if_different(network, variants[0].hash_fields);
        for (const uint8_t protocol : {IPPROTO_TCP, IPPROTO_UDP}) {
            Match transport = network;
            if (transport.add(field::kIpProtocol.in(headers), protocol))
                add_if_different(transport, network_fields);
        }
    }
    return variants;
}

}  // namespace strider
