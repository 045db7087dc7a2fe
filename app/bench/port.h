// SPDX-License-Identifier: BSD-3-Clause
// Mbuf pools, and a started ethdev port of either driver, set up by the same calls.
#pragma once

#include <rte_ethdev.h>

#include <memory>
#include <string>

#include "app/bench/rows.h"

namespace strider::bench {

using Pool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;

// Enough mbufs for every ring of the case.
Pool make_pool(const Case& work);

// Joins lists of devargs or SPEC keys. Of two values for one key, the later stands.
std::string merge_settings(std::initializer_list<std::string> lists);

class Port {
public:
    Port(const Case& work, const Entrant& entrant, const std::string& pci, rte_mempool* pool);

    [[nodiscard]] uint16_t id() const { return device_.port; }
    [[nodiscard]] uint16_t rx_queues() const { return rx_queues_; }
    [[nodiscard]] rte_mempool* pool() const { return pool_; }
    [[nodiscard]] std::string burst_modes(Job job) const;

    // Fails unless a received mbuf says all that the case's offloads promise.
    void verify_metadata(const rte_mbuf* packet) const;

private:
    struct Probed {
        Probed(const std::string& name, const std::string& devargs);
        Probed(const Probed&) = delete;
        ~Probed();
        uint16_t port = 0;
        rte_device* device = nullptr;
    };

    Probed device_;
    rte_mempool* pool_;
    uint16_t rx_queues_;
    uint64_t rx_offloads_;
};

}  // namespace strider::bench
