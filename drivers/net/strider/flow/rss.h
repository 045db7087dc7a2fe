// SPDX-License-Identifier: BSD-3-Clause
// Receive-side scaling. A hash QP hashes one kind of packet, so a match is split into kinds.
#pragma once

#include <span>
#include <vector>

#include "common/capabilities.h"
#include "drivers/net/strider/flow/match.h"

namespace strider {

using RssKey = std::array<uint8_t, 40>;

// The one that net_mlx5 uses, so that flows keep their queues.
constexpr RssKey kDefaultRssKey = {0x2c, 0xc6, 0x81, 0xd1, 0x5b, 0xdb, 0xf4, 0xf7, 0xfc, 0xa2,
                                   0x83, 0x19, 0xdb, 0x1a, 0x3e, 0x94, 0x6b, 0x9e, 0x38, 0xd9,
                                   0x2c, 0x9c, 0x03, 0xd1, 0xad, 0x99, 0x44, 0xa7, 0xd9, 0x56,
                                   0x3d, 0x59, 0x06, 0x3c, 0x25, 0xf3, 0xfc, 0x1f, 0xdc, 0x2a};

// How packets are shared among queues. What is not hashed goes to the table's first entry.
struct Spread {
    std::vector<uint16_t> table;  // its size is a power of two
    uint64_t types = 0;           // RTE_ETH_RSS_*
    Headers headers = Headers::kOuter;
    RssKey key{};

    bool operator==(const Spread&) const = default;
};

// The table that takes the queues in turn: the list itself, or `full_size` entries if its length is
// no power of two.
std::vector<uint16_t> even_table(std::span<const uint16_t> queues, size_t full_size);

// The RTE_ETH_RSS_* bits that the NIC can honour.
uint64_t supported_rss_types(const Capabilities& capabilities);

// How far a match reaches into the headers: 0 for the link, 1 for IP, 2 for its protocol.
constexpr unsigned kLayers = 3;
unsigned layer_of(const Match& match, Headers headers);

struct Variant {
    Match match;
    uint64_t hash_fields;  // IBV_RX_HASH_*, or 0
};

// The match itself, and then each narrower one that is hashed differently.
std::vector<Variant> expand(const Match& match, uint64_t types, Headers headers);

}  // namespace strider
