// SPDX-License-Identifier: BSD-3-Clause
// RSS and the actions of flow rules.
#include <arpa/inet.h>
#include <rte_thash.h>

#include <algorithm>
#include <array>

#include "app/info/selftest/check.h"

namespace strider::info {
namespace {

constexpr std::array<uint16_t, 4> kRssQueues{0, 1, 2, 3};
constexpr rte_flow_action_queue kFirstQueue{0};
constexpr rte_flow_action kToFirstQueue{RTE_FLOW_ACTION_TYPE_QUEUE, &kFirstQueue};

// The key as rte_softrss() reads it.
using RssKey = std::array<uint32_t, 10>;
constexpr RssKey kKey{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822,
                      0x299f31d0, 0x082efa98, 0xec4e6c89, 0x452821e6, 0x38d01377};

const uint8_t* key_bytes() {
    return reinterpret_cast<const uint8_t*>(kKey.data());
}

uint32_t toeplitz_hash(const FrameSpec& spec) {
    std::array<uint32_t, 9> words{};
    const int family = spec.ipv6 ? AF_INET6 : AF_INET;
    const size_t address_words = spec.ipv6 ? 4 : 1;
    inet_pton(family, spec.source.c_str(), words.data());
    inet_pton(family, spec.destination.c_str(), &words[address_words]);
    for (uint32_t& word : words) word = ntohl(word);
    words[2 * address_words] = uint32_t{spec.source_port} << 16 | spec.destination_port;
    return rte_softrss(words.data(), 2 * address_words + 1, key_bytes());
}

// Sends many flows, and looks at the hash and the queue of each.
void spread_flows(const Route& route, bool ipv6, bool tunnelled) {
    needs(route.can_receive.max_rss_table != 0, "RSS");
    const Rig rig(route, {.rx_offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH,
                          .rx_queues = kRssQueues.size(),
                          .rx_descriptors = 256,
                          .own_rules = true});
    const rte_flow_action_rss rss{.level = tunnelled ? 2U : 1U,
                                  .types = RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP,
                                  .key_len = sizeof kKey,
                                  .queue_num = kRssQueues.size(),
                                  .key = key_bytes(),
                                  .queue = kRssQueues.data()};
    std::vector<rte_flow_item> items;
    if (tunnelled) items = {{RTE_FLOW_ITEM_TYPE_UDP}, {RTE_FLOW_ITEM_TYPE_VXLAN}};
    rig.add_rule(ipv6 && !tunnelled, items, {{RTE_FLOW_ACTION_TYPE_RSS, &rss}});

    FrameSpec spec = rig.spec(ipv6);
    for (spec.source_port = 1000; spec.source_port < 1032; ++spec.source_port) {
        spec.protocol = spec.source_port % 2 == 0 ? traffic::kTcp : traffic::kUdp;
        Frame frame = make_frame(spec);
        if (tunnelled) frame = encapsulate(traffic::Tunnel::kVxlan, frame, rig.spec());
        const Arrival got = rig.echo({&frame, 1})[0];
        const uint32_t hash = toeplitz_hash(spec);
        verify((got.mbuf.ol_flags & RTE_MBUF_F_RX_RSS_HASH) != 0, "a packet has no hash");
        verify(got.mbuf.hash.rss == hash, "the hash is {:#x} instead of {:#x}", got.mbuf.hash.rss,
               hash);
        verify(got.queue == hash % kRssQueues.size(), "the hash {:#x} chose queue {} of {}", hash,
               got.queue, kRssQueues.size());
    }
}

std::string check_rss(const Route& route) {
    for (const bool ipv6 : {false, true}) spread_flows(route, ipv6, false);
    const Rig rig(route, {.rx_offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH});
    const uint64_t flags = rig.echo(rig.assorted_frames(1))[0].mbuf.ol_flags;
    verify((flags & RTE_MBUF_F_RX_RSS_HASH) == 0, "a packet that was not hashed has a hash");
    return "";
}

std::string check_inner_rss(const Route& route) {
    needs(route.can_receive.vxlan, "VXLAN parser");
    for (const bool ipv6 : {false, true}) spread_flows(route, ipv6, true);
    return "";
}

std::string check_tunnel_types(const Route& route) {
    needs(route.can_receive.vxlan, "VXLAN parser");
    const auto type_with = [&](const std::vector<rte_flow_item>& items) {
        const Rig rig(route, {.own_rules = true});
        rig.add_rule(false, items, {kToFirstQueue});
        FrameSpec inner = rig.spec();
        inner.protocol = traffic::kTcp;
        const Frame frame = encapsulate(traffic::Tunnel::kVxlan, make_frame(inner), rig.spec());
        return rig.echo({&frame, 1})[0].mbuf.packet_type;
    };
    const uint32_t parsed = type_with({{RTE_FLOW_ITEM_TYPE_UDP}, {RTE_FLOW_ITEM_TYPE_VXLAN}});
    verify((parsed & RTE_PTYPE_INNER_L4_MASK) == RTE_PTYPE_INNER_L4_TCP,
           "under a tunnel rule, TCP in VXLAN has packet type {:#x}", parsed);
    const uint32_t plain = type_with({});
    verify((plain & (RTE_PTYPE_TUNNEL_MASK | RTE_PTYPE_L4_MASK)) == RTE_PTYPE_L4_UDP,
           "under a plain rule, VXLAN has packet type {:#x}", plain);
    return "";
}

// A rule for one UDP port, and frames that it matches.
struct PortRule {
    PortRule(const Rig& rig, uint16_t port, std::vector<rte_flow_action> actions) {
        rte_flow_item_udp udp{};
        rte_flow_item_udp mask{};
        udp.hdr.dst_port = htons(port);
        mask.hdr.dst_port = UINT16_MAX;
        flow = rig.add_rule(false, {{RTE_FLOW_ITEM_TYPE_UDP, &udp, nullptr, &mask}},
                            std::move(actions));
        FrameSpec spec = rig.spec();
        spec.destination_port = port;
        frames = make_frames(5, spec);
    }

    rte_flow* flow;
    Frames frames;
};

std::string check_marks(const Route& route) {
    const Rig rig(route, {.own_rules = true});
    uint16_t port = 1000;
    for (const uint32_t id : {0, 0xfff, 0xabcdef}) {
        const rte_flow_action_mark mark{id};
        const PortRule rule(rig, ++port, {{RTE_FLOW_ACTION_TYPE_MARK, &mark}, kToFirstQueue});
        for (const Arrival& got : rig.echo(rule.frames)) {
            verify((got.mbuf.ol_flags & RTE_MBUF_F_RX_FDIR_ID) != 0 && got.mbuf.hash.fdir.hi == id,
                   "the mark {:#x} is given as {:#x}", id, got.mbuf.hash.fdir.hi);
        }
    }
    for (const Arrival& got : rig.echo(PortRule(rig, ++port, {kToFirstQueue}).frames)) {
        verify((got.mbuf.ol_flags & RTE_MBUF_F_RX_FDIR) == 0, "an unmarked packet has a mark");
    }
    return "";
}

// The wider rule gets whatever the narrow one lets by.
void expect_taken_first(const Rig& rig, const Frames& taken) {
    rig.add_rule(false, {}, {kToFirstQueue}, 1);
    rig.send(rig.packets(taken));
    rig.echo(rig.assorted_frames(3));
}

std::string check_drop(const Route& route) {
    const Rig rig(route, {.own_rules = true});
    expect_taken_first(rig, PortRule(rig, 1000, {{RTE_FLOW_ACTION_TYPE_DROP}}).frames);
    return "";
}

// Frames are in flight as the second rule comes and goes. Their order is not promised then.
std::string check_overlap(const Route& route) {
    const Rig rig(route, {.own_rules = true});
    const PortRule lasting(rig, 1000, {kToFirstQueue});
    const Frames frames(100, lasting.frames[0]);
    for (unsigned round = 0; round < 10; ++round) {
        rig.send(rig.packets(frames));
        rte_flow* wider = rig.add_rule(false, {{RTE_FLOW_ITEM_TYPE_UDP}}, {kToFirstQueue});
        rig.expect(frames);
        rig.echo(lasting.frames);
        rig.send(rig.packets(frames));
        must(rte_flow_destroy(rig.receiver(), wider, nullptr), "destroy a flow rule");
        rig.expect(frames);
    }
    rig.echo(lasting.frames);
    return "";
}

std::string needs_multicast(const Route&) {
    throw NotTried{"multicast would reach other hosts"};
}

std::string check_count(const Route& route) {
    const Rig rig(route, {.own_rules = true});
    const std::array<rte_flow_action, 2> count{{{RTE_FLOW_ACTION_TYPE_COUNT}}};
    const PortRule rule(rig, 1000, {count[0], kToFirstQueue});
    rig.echo(rule.frames);
    rte_flow_query_count seen{};
    wait_until([&] {
        must(rte_flow_query(rig.receiver(), rule.flow, count.data(), &seen, nullptr),
             "read the rule's counter");
        return seen.hits >= rule.frames.size();
    });
    verify(seen.hits == rule.frames.size(), "{} packets count as {}", rule.frames.size(),
           seen.hits);
    return fmt::format("a frame of {} bytes counts as {}", rule.frames[0].size(),
                       seen.bytes / seen.hits);
}

std::string check_default_miss(const Route& route) {
    const Rig rig(route, {.own_rules = true});
    PortRule rule(rig, 1000, {{RTE_FLOW_ACTION_TYPE_SEND_TO_KERNEL}});
    // With a damaged IP header, so that the kernel neither answers nor routes them.
    for (Frame& frame : rule.frames) {
        frame[RTE_ETHER_HDR_LEN + offsetof(rte_ipv4_hdr, hdr_checksum)] ^= 1;
    }
    expect_taken_first(rig, rule.frames);
    return "";
}

}  // namespace

std::vector<Check> steering_checks() {
    using enum Links;
    // clang-format off
    return {
        {"rss", kEthernet, "the hash is Toeplitz, and its low bits pick the queue", check_rss},
        {"rss-inner", kEthernet, "the same on the headers inside VXLAN", check_inner_rss},
        {"rss-other-protocols", kEthernet, "what a hash QP does with a protocol that it does not hash",
         [](const Route&) -> std::string { throw NotTried{"the driver's rules give it none"}; }},
        {"rx-tunnel-types", kEthernet, "only a tunnel rule gives the inner headers' types", check_tunnel_types},
        {"flow-overlap", kBoth, "overlapping rules give each packet once, as they come and go", check_overlap},
        {"flow-multicast", kEthernet, "multicast rules keep their priority", needs_multicast},
        {"ipoib-multicast", kInfiniband, "groups are joined, sent to and received", needs_multicast},
        {"flow-mark", kEthernet, "marks keep all 24 bits", check_marks},
        {"flow-drop", kBoth, "a drop rule beats a rule of worse priority", check_drop},
        {"flow-count", kBoth, "a rule counts its packets", check_count},
        {"flow-default-miss", kEthernet, "send_to_kernel skips the rules of worse priority", check_default_miss},
    };
    // clang-format on
}

}  // namespace strider::info
