// SPDX-License-Identifier: BSD-3-Clause
// The hot loops that give each packet a WQE of its own. They call nothing, and stop at the first
// packet that is unlike the last, is bad, or meets the end of a ring. Each gives the packets taken.
#pragma once

#include "drivers/net/strider/tx/general_send.h"
#include "drivers/net/strider/tx/runs.h"

namespace strider {

// The free blocks before the ring's end. The NIC's 16-bit counter cannot wrap within them.
class Stretch {
public:
    explicit Stretch(const SendRing& ring)
        : first_(ring.block(ring.produced)),
          control_(uint64_t{ring.produced & 0xffff} << 40 | ring.queue_number << 8) {
        const uint32_t before_end = ring.size - (ring.produced & (ring.size - 1));
        limit_ = first_ + std::min(before_end, std::max(ring.room(), 1U) - 1) * size_t{kBlockBytes};
    }

    size_t room_bytes() const { return limit_ - at_; }
    std::byte* body() const { return at_ + sizeof(ControlSegment); }

    void append(const std::byte* end, WqeOpcode opcode) {
        const size_t bytes = end - at_;
        const size_t padded = RTE_ALIGN_CEIL(bytes, kBlockBytes);
        write_control(at_, control_ + (uint64_t(opcode) << 32) + bytes / kUnitBytes,
                      Report::kFirstError);
        control_ += (padded / kBlockBytes) << 40;
        newest_ = at_;
        at_ += padded;
    }

    // At least one WQE has been appended.
    void commit(SendRing& ring) const {
        ring.newest = ring.produced + static_cast<size_t>(newest_ - first_) / kBlockBytes;
        ring.produced += static_cast<size_t>(at_ - first_) / kBlockBytes;
    }

private:
    std::byte* const first_;
    std::byte* at_ = first_;
    std::byte* newest_ = first_;
    const std::byte* limit_;
    uint64_t control_;
};

// Where data of up to `longest` bytes may start, and be sure to end within a key.
struct SafeStarts {
    uintptr_t first;
    uintptr_t count;

    SafeStarts(const KeyRange& key, uintptr_t longest)
        : first(key.start), count(key.length - std::min(key.length, longest)) {}
    bool include(uintptr_t address) const { return address - first < count; }
};

// With a tag at its end, the inlined part is not the whole L2 header.
inline bool ends_with_tag(uintptr_t frame, size_t inlined) {
    return is_vlan_tag(load_from<Be16>(reinterpret_cast<const void*>(frame + inlined - 2)));
}

// A run, as SENDs of one block: kInlined bytes, and a pointer to the rest.
template <uint32_t kInlined>
uint32_t send_singles(TxQueue* owner, rte_mbuf** packets, uint32_t count) {
    TxQueue& queue = *owner;
    static_assert(1 + ethernet_units(kInlined) + 1 <= kUnitsPerBlock);
    Stretch stretch(queue.ring);
    count = std::min(
        {count, kLongestRun, queue.held.room(), uint32_t(stretch.room_bytes() / kBlockBytes)});
    const SafeStarts starts(queue.keys.last, queue.habits.longest_frame);
    rte_mbuf** held = queue.held.open();
    PlainCheck plain;
    uint32_t bytes = 0;

    size_t next = 0;
    for (; next != count && continues_run(queue.habits, *packets[next]); ++next) {
        rte_mbuf& packet = *packets[next];
        const uintptr_t address = data_address(packet);
        const uint32_t length = packet.data_len;
        if (!starts.include(address)) break;
        if (kInlined != 0 && (length <= kInlined || ends_with_tag(address, kInlined))) break;
        plain.note(packet, queue.held.pool);
        bytes += length;
        held[next] = &packet;

        std::byte* at = write_ethernet(stretch.body(), queue.habits.kind.offloads, kInlined);
        std::memcpy(stretch.body() + kInlineHeaderOffset, reinterpret_cast<void*>(address),
                    kInlined);
        stretch.append(
            write_pointer(at, address + kInlined, length - kInlined, queue.keys.last.lkey),
            WqeOpcode::kSend);
    }
    if (next == 0) return 0;
    stretch.commit(queue.ring);
    return hold_run(queue, {uint32_t(next), bytes, plain.failed()}, *packets[0]);
}

// Chains, TSO and VLAN insertion by the queue's known plan, with the header in the first segment.
template <class Isa>
class ChainLoop {
public:
    explicit ChainLoop(TxQueue& queue)
        : queue_(queue),
          known_(queue.habits.known),
          stretch_(queue.ring),
          starts_(queue.keys.last, UINT16_MAX) {}

    static uint32_t send(TxQueue* queue, rte_mbuf** packets, uint32_t count) {
        ChainLoop loop(*queue);
        size_t next = 0;
        while (next != count && loop.append(*packets[next])) ++next;
        if (next != 0) loop.commit(*packets[0], next);
        return next;
    }

private:
    bool append(rte_mbuf& packet) {
        const size_t segments = packet.nb_segs;
        const size_t inlined = known_.inlined;
        uintptr_t address = data_address(packet);
        if (!known_.suits(packet, packet.pkt_len) || packet.pkt_len < known_.shortest_by_pointer ||
            segments - 1 >= kMaxSegments || held_ + segments > held_limit_ ||
            packet.data_len < inlined ||
            known_.header_bytes + segments * kUnitBytes > stretch_.room_bytes() ||
            (known_.inlines_l2_only && ends_with_tag(address, inlined))) [[unlikely]] {
            return false;
        }

        std::byte* frame = stretch_.body() + kInlineHeaderOffset;
        store_at(stretch_.body(), known_.ethernet);
        if (inlined != 0) {
            copy_short<Isa::kVectorBytes>(frame + known_.plan.tag_length,
                                          reinterpret_cast<void*>(address), inlined);
            if (known_.plan.tag_length != 0) insert_tag(frame, packet.vlan_tci);
        }

        std::byte* at = stretch_.body() - sizeof(ControlSegment) + known_.header_bytes;
        const Be32 lkey = queue_.keys.last.lkey;
        uint32_t length = packet.data_len;
        if (length != inlined) {
            if (!starts_.include(address)) return false;
            at = write_pointer(at, address + inlined, length - inlined, lkey);
        }
        PlainCheck plain;
        plain.note_head(packet, pool_);
        held_[0] = &packet;
        rte_mbuf* segment = packet.next;
        for (size_t i = 1; i != segments; ++i, segment = segment->next) {
            if (segment == nullptr) return false;
            const uint32_t part = segment->data_len;
            address = data_address(*segment);
            if (part == 0 || !starts_.include(address)) return false;
            plain.note(*segment, pool_);
            length += part;
            held_[i] = segment;
            at = write_pointer(at, address, part, lkey);
        }
        if (segment != nullptr || length != packet.pkt_len) return false;

        stretch_.append(at, known_.opcode);
        held_ += segments;
        frames_ += known_.plan.frames_of(length);
        payload_ += length - inlined;
        irregular_ |= plain.failed();
        if (!irregular_) packet.nb_segs = 1;
        return true;
    }

    void commit(const rte_mbuf& sample, uint32_t packets) {
        stretch_.commit(queue_.ring);
        const uint32_t segments = held_ - queue_.held.open();
        queue_.hold(segments,
                    irregular_            ? Upkeep::kFull
                    : segments == packets ? Upkeep::kNone
                                          : Upkeep::kUnlink,
                    sample);
        queue_.count_sent(frames_, frames_ * (known_.inlined + known_.plan.tag_length) + payload_);
    }

    TxQueue& queue_;
    const KnownPlan& known_;
    Stretch stretch_;
    const SafeStarts starts_;
    const rte_mempool* const pool_ = queue_.held.pool;
    rte_mbuf** held_ = queue_.held.open();
    rte_mbuf** const held_limit_ = held_ + queue_.held.room_in_line();
    uint64_t frames_ = 0;
    uint64_t payload_ = 0;
    bool irregular_ = false;
};

}  // namespace strider
