// SPDX-License-Identifier: BSD-3-Clause
// The packets of a case. Each is made from its serial number, and differs from all the others.
#pragma once

#include <rte_mbuf.h>

#include <cstdint>
#include <span>
#include <vector>

#include "app/bench/rows.h"

namespace strider::bench {

using Frame = std::vector<uint8_t>;
using Frames = std::vector<Frame>;

class Traffic {
public:
    explicit Traffic(const Case& work);

    [[nodiscard]] uint32_t frames_per_packet() const { return tso_ ? mbufs_ - 1 : 1; }

    // A frame as it is on the wire. It stays valid until the next call.
    std::span<const uint8_t> frame(uint32_t serial, uint32_t segment = 0);

    // The packet as an application hands it to a driver, with its offloads still to be done.
    // Unless `whole`, a chain's later mbufs are left unwritten, which spares the caches.
    rte_mbuf* packet(uint32_t serial, rte_mempool* pool, bool whole);

    // Fails unless `seen` holds just these packets, in order if there is one queue.
    void verify(uint32_t first, uint32_t count, Frames seen);

private:
    [[nodiscard]] uint32_t length_of(uint32_t serial) const;
    void ask_for_offloads(rte_mbuf* packet) const;

    uint32_t length_;
    uint32_t mbufs_;
    bool tso_;
    bool checksums_;
    bool ordered_;
    Frame noise_;
    Frame scratch_;
};

Frame bytes_of(const rte_mbuf* packet);

// The frame that a unicast IPoIB packet, from LRH to VCRC, stands for.
Frame datagram_as_ethernet(const Frame& packet);

}  // namespace strider::bench
