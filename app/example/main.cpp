// SPDX-License-Identifier: BSD-3-Clause
// A whole application on strider: it sends numbered frames and waits for them to come back.
//
//   strider-sim -- strider-example --no-huge -m 256 --no-shconf --no-pci --vdev net_strider0
//
// On a real NIC the port needs a loopback plug, or a far end that reflects frames.
#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr uint16_t kPort = 0;
constexpr uint16_t kBurst = 32;
constexpr uint32_t kFrames = 100 * kBurst;
constexpr uint16_t kExperimentalType = 0x88b5;
constexpr uint64_t kPatienceSeconds = 5;

using Burst = std::array<rte_mbuf*, kBurst>;

struct Message {
    rte_ether_hdr ethernet;
    std::array<char, 50> text;
};

void require(int result, const char* action) {
    if (result < 0) rte_exit(EXIT_FAILURE, "Cannot %s: %s\n", action, rte_strerror(-result));
}

void start_port(rte_mempool* pool) {
    const rte_eth_conf conf{};
    const int socket = rte_eth_dev_socket_id(kPort);
    require(rte_eth_dev_configure(kPort, 1, 1, &conf), "configure the port");
    require(rte_eth_rx_queue_setup(kPort, 0, 1024, socket, nullptr, pool), "set up Rx");
    require(rte_eth_tx_queue_setup(kPort, 0, 1024, socket, nullptr), "set up Tx");
    require(rte_eth_dev_start(kPort), "start the port");
}

Message make_message(const rte_ether_addr& address, uint32_t number) {
    Message message{{address, address, rte_cpu_to_be_16(kExperimentalType)}, {}};
    std::snprintf(message.text.data(), message.text.size(), "frame %u", number);
    return message;
}

void send_burst(rte_mempool* pool, const rte_ether_addr& address, uint32_t first) {
    Burst packets;
    require(rte_pktmbuf_alloc_bulk(pool, packets.data(), kBurst), "allocate mbufs");
    for (rte_mbuf* packet : packets) {
        const Message message = make_message(address, first++);
        std::memcpy(rte_pktmbuf_append(packet, sizeof message), &message, sizeof message);
    }
    const uint16_t sent = rte_eth_tx_burst(kPort, 0, packets.data(), kBurst);
    rte_pktmbuf_free_bulk(packets.data() + sent, kBurst - sent);
}

// Waits for one burst of frames, in order, ignoring other traffic. Gives how many came.
uint32_t receive_burst(const rte_ether_addr& address, uint32_t first) {
    const uint64_t deadline = rte_get_timer_cycles() + kPatienceSeconds * rte_get_timer_hz();
    uint32_t matched = 0;
    while (matched < kBurst && rte_get_timer_cycles() < deadline) {
        Burst packets;
        const uint16_t count = rte_eth_rx_burst(kPort, 0, packets.data(), kBurst);
        for (uint16_t index = 0; index < count; ++index) {
            const Message wanted = make_message(address, first + matched);
            const void* data = rte_pktmbuf_mtod(packets[index], void*);
            matched += packets[index]->data_len == sizeof wanted &&
                       std::memcmp(data, &wanted, sizeof wanted) == 0;
        }
        rte_pktmbuf_free_bulk(packets.data(), count);
    }
    return matched;
}

}  // namespace

int main(int argc, char** argv) {
    if (rte_eal_init(argc, argv) < 0) require(-rte_errno, "start DPDK");
    if (!rte_eth_dev_is_valid_port(kPort)) {
        rte_exit(EXIT_FAILURE, "There is no port: give one with --vdev net_strider0\n");
    }
    rte_mempool* pool = rte_pktmbuf_pool_create("example", 4095, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
                                                int(rte_socket_id()));
    if (pool == nullptr) require(-rte_errno, "create the mbuf pool");
    start_port(pool);
    rte_ether_addr address{};
    require(rte_eth_macaddr_get(kPort, &address), "read the MAC address");

    uint32_t sent = 0;
    uint32_t received = 0;
    for (; sent < kFrames && received == sent; sent += kBurst) {
        send_burst(pool, address, sent);
        received += receive_burst(address, sent);
    }
    std::printf("Sent %u frames, and %u came back intact.\n", sent, received);

    require(rte_eth_dev_stop(kPort), "stop the port");
    require(rte_eth_dev_close(kPort), "close the port");
    rte_mempool_free(pool);
    rte_eal_cleanup();
    return received == kFrames ? EXIT_SUCCESS : EXIT_FAILURE;
}
