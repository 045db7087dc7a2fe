// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/port.h"

#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ip.h>

#include <array>
#include <map>
#include <sstream>

#include "app/bench/failure.h"

namespace strider::bench {
namespace {

constexpr unsigned kPoolCache = 256;

// Microsoft's Toeplitz key, so that both drivers spread the flows alike.
std::array<uint8_t, 40> rss_key{0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67,
                                0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb,
                                0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
                                0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa};

uint32_t toeplitz(const uint8_t* input, size_t length) {
    uint32_t hash = 0;
    uint64_t window = 0;
    for (size_t index = 0; index < 4; ++index) window = window << 8 | rss_key[index];
    for (size_t index = 0; index < length; ++index) {
        window = window << 8 | rss_key[index + 4];
        for (int bit = 7; bit >= 0; --bit) {
            if ((input[index] >> bit & 1) != 0) hash ^= uint32_t(window >> (bit + 1));
        }
    }
    return hash;
}

void succeed(int result, const char* action) {
    if (result < 0) fail("cannot {}: {}", action, rte_strerror(-result));
}

std::string device_name(const Entrant& entrant, const std::string& pci) {
    static unsigned serial = 0;
    return entrant.engine == Engine::kStock ? pci : fmt::format("net_strider{}", serial++);
}

std::string all_devargs(const Case& work, const Entrant& entrant, const std::string& pci) {
    // The uncached doorbell is stock's default and its cheapest. Verbs is all the model offers.
    const std::string device = entrant.engine == Engine::kStock ? "dv_flow_en=0" : "pci=" + pci;
    return merge_settings({device, "sq_db_nc=1", work.devargs, entrant.devargs});
}

}  // namespace

Pool make_pool(const Case& work) {
    static unsigned serial = 0;
    const unsigned rings = work.queues * (work.job == Job::kForward ? 2 : 1) + 3;
    Pool pool(
        rte_pktmbuf_pool_create(fmt::format("bench{}", serial++).c_str(), rings * kDescriptors - 1,
                                kPoolCache, 0, RTE_MBUF_DEFAULT_BUF_SIZE, int(rte_socket_id())),
        rte_mempool_free);
    if (!pool) fail("cannot make an mbuf pool: {}", rte_strerror(rte_errno));
    return pool;
}

std::string merge_settings(std::initializer_list<std::string> lists) {
    std::map<std::string, std::string> settings;
    for (const std::string& list : lists) {
        std::istringstream stream(list);
        for (std::string item; std::getline(stream, item, ',');) {
            if (!item.empty()) settings[item.substr(0, item.find('='))] = item;
        }
    }
    std::string merged;
    for (const auto& [key, item] : settings) merged += (merged.empty() ? "" : ",") + item;
    return merged;
}

Port::Probed::Probed(const std::string& name, const std::string& devargs) {
    if (rte_dev_probe((name + "," + devargs).c_str()) < 0 ||
        rte_eth_dev_get_port_by_name(name.c_str(), &port) != 0) {
        fail("cannot probe {},{}", name, devargs);
    }
    rte_eth_dev_info info{};
    succeed(rte_eth_dev_info_get(port, &info), "query the port");
    device = info.device;
}

Port::Probed::~Probed() {
    rte_eth_dev_stop(port);
    rte_eth_dev_close(port);
    rte_dev_remove(device);
}

Port::Port(const Case& work, const Entrant& entrant, const std::string& pci, rte_mempool* pool)
    : device_(device_name(entrant, pci), all_devargs(work, entrant, pci)),
      pool_(pool),
      rx_queues_(work.job == Job::kSend ? 1 : work.queues),
      rx_offloads_(work.rx_offloads) {
    const uint16_t tx_queues = work.job == Job::kReceive ? 1 : work.queues;
    rte_eth_conf conf{};
    conf.rxmode.offloads = work.rx_offloads;
    conf.txmode.offloads = work.tx_offloads;
    if (rx_queues_ > 1 || (work.rx_offloads & RTE_ETH_RX_OFFLOAD_RSS_HASH) != 0) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_key = rss_key.data();
        conf.rx_adv_conf.rss_conf.rss_key_len = rss_key.size();
        conf.rx_adv_conf.rss_conf.rss_hf = RTE_ETH_RSS_IP;
    }
    succeed(rte_eth_dev_configure(id(), rx_queues_, tx_queues, &conf), "configure the port");
    const unsigned socket = rte_socket_id();
    for (uint16_t queue = 0; queue < rx_queues_; ++queue) {
        succeed(rte_eth_rx_queue_setup(id(), queue, kDescriptors, socket, nullptr, pool),
                "set an Rx queue up");
    }
    for (uint16_t queue = 0; queue < tx_queues; ++queue) {
        succeed(rte_eth_tx_queue_setup(id(), queue, kDescriptors, socket, nullptr),
                "set a Tx queue up");
    }
    if (!on_infiniband(entrant))
        succeed(rte_eth_promiscuous_enable(id()), "turn promiscuous mode on");
    succeed(rte_eth_dev_start(id()), "start the port");
}

std::string Port::burst_modes(Job job) const {
    rte_eth_burst_mode rx{};
    rte_eth_burst_mode tx{};
    rte_eth_rx_burst_mode_get(id(), 0, &rx);
    rte_eth_tx_burst_mode_get(id(), 0, &tx);
    if (job == Job::kForward) return fmt::format("{}; {}", rx.info, tx.info);
    return job == Job::kSend ? tx.info : rx.info;
}

void Port::verify_metadata(const rte_mbuf* packet) const {
    if (packet->port != id()) fail("an mbuf of port {} names port {}", id(), packet->port);
    if (!RTE_ETH_IS_IPV4_HDR(packet->packet_type) ||
        (packet->packet_type & RTE_PTYPE_L4_MASK) != RTE_PTYPE_L4_UDP) {
        fail("UDP over IPv4 has packet type {:#x}", packet->packet_type);
    }
    uint64_t flags = 0;
    if ((rx_offloads_ & RTE_ETH_RX_OFFLOAD_CHECKSUM) != 0) {
        flags |= RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD;
    }
    if ((rx_offloads_ & RTE_ETH_RX_OFFLOAD_RSS_HASH) != 0) {
        flags |= RTE_MBUF_F_RX_RSS_HASH;
        constexpr size_t kAddresses = sizeof(rte_ether_hdr) + offsetof(rte_ipv4_hdr, src_addr);
        const uint32_t hash = toeplitz(rte_pktmbuf_mtod(packet, uint8_t*) + kAddresses, 8);
        if (packet->hash.rss != hash) fail("RSS hash {:#x} is not {:#x}", packet->hash.rss, hash);
    }
    if ((packet->ol_flags & flags) != flags) {
        fail("an mbuf has flags {:#x}, not {:#x}", packet->ol_flags, flags);
    }
}

}  // namespace strider::bench
