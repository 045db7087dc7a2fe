// SPDX-License-Identifier: BSD-3-Clause
// Sends any packet at all, in a WQE of its own. Whatever stops a hot loop comes here.
#pragma once

#include "drivers/net/strider/tx/queue.h"

namespace strider {

// A bad packet is dropped and counted. False if the queue has no room, and the packet is untouched.
bool send_general(TxQueue& queue, rte_mbuf* packet) noexcept;

// The frame was copied one tag's length after `frame`.
inline void insert_tag(std::byte* frame, uint16_t tci) {
    constexpr uint32_t kAddressBytes = 2 * RTE_ETHER_ADDR_LEN;
    store_at(frame, load_from<std::array<std::byte, kAddressBytes>>(frame + RTE_VLAN_HLEN));
    store_at(frame + kAddressBytes, Be32::of(uint32_t{RTE_ETHER_TYPE_VLAN} << 16 | tci));
}

}  // namespace strider
