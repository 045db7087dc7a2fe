// SPDX-License-Identifier: BSD-3-Clause
// Sends any packet in a WQE of its own: chains, TSO, VLAN insertion, and whatever else is rare.
#pragma once

#include "drivers/net/strider/tx/packet_plan.h"
#include "drivers/net/strider/tx/queue.h"

namespace strider {

// A bad packet is dropped and counted. False if the queue has no room, and then nothing changed.
bool send_general(TxQueue& queue, rte_mbuf* packet) noexcept;

inline uintptr_t data_address(const rte_mbuf& segment) {
    return reinterpret_cast<uintptr_t>(segment.buf_addr) + segment.data_off;
}

inline bool is_vlan_tag(Be16 type) {
    return type == Be16::of(RTE_ETHER_TYPE_VLAN) || type == Be16::of(RTE_ETHER_TYPE_QINQ);
}

// Writes a chain into a WQE: its first bytes inline, and the rest as pointers.
class ChainWriter {
public:
    ChainWriter(TxQueue& queue, rte_mbuf* packet)
        : keys_(queue.keys),
          segment_(packet),
          held_(queue.held.open()),
          held_end_(held_ + packet->nb_segs) {}

    // Copies the next bytes, or with a null `to` passes over them. False if the chain ends first.
    bool copy(std::byte* to, uint32_t length) {
        while (length != 0) {
            if (segment_ == nullptr || held_ == held_end_) return false;
            const uint32_t part = std::min(length, segment_->data_len - offset_);
            if (to != nullptr) {
                copy_short(to, rte_pktmbuf_mtod_offset(segment_, void*, offset_), part);
                to += part;
            }
            length -= part;
            offset_ += part;
            if (offset_ == segment_->data_len) pass_segment();
        }
        return true;
    }

    // Points at all the rest, which should come to `length` bytes, and moves `at` on.
    Fault point(std::byte*& at, uint32_t length) {
        KeyRange key = keys_.last;
        for (; held_ != held_end_ && segment_ != nullptr; pass_segment()) {
            const uint32_t part = segment_->data_len - offset_;
            const uintptr_t address = data_address(*segment_) + offset_;
            if (part == 0) [[unlikely]]
                continue;
            if (part > length) [[unlikely]]
                return TxCounter::kBadLength;
            if (!key.covers(address, part)) [[unlikely]] {
                if (!keys_.reach(address, part)) return TxCounter::kUnknownMemory;
                key = keys_.last;
            }
            at = write_pointer(at, address, part, key.lkey);
            length -= part;
        }
        if (length != 0 || held_ != held_end_ || segment_ != nullptr) return TxCounter::kBadLength;
        return std::nullopt;
    }

    // For HeldMbufs::close(), once point() has succeeded.
    rte_mbuf** held_end() const { return held_end_; }

private:
    void pass_segment() {
        *held_++ = segment_;
        segment_ = segment_->next;
        offset_ = 0;
    }

    KeyCache& keys_;
    rte_mbuf* segment_;
    uint32_t offset_ = 0;
    rte_mbuf** held_;
    rte_mbuf** held_end_;
};

}  // namespace strider
