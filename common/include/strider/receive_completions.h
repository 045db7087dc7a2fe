// SPDX-License-Identifier: BSD-3-Clause
// Reads a receive CQ in which plain CQEs and compressed blocks interleave. Plain data.
//
// A block of N packets takes N slots, but the NIC writes only the title, in slot 0, and arrays of
// eight mini CQEs, in slots 1, 8, 16 and so on. Whatever the other slots hold must not look like a
// new CQE a lap later. So every slot that the NIC wrote is marked invalid once it has been read,
// which leaves the others invalid without touching their cache lines.
#pragma once

#include <strider/completion_ring.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace strider {

struct MiniCqe {
    Be32 hash;  // on a striding queue, a checksum and a stride index instead
    Be32 byte_count;
};

enum class CompletionKind : uint8_t { kPacket, kTitle, kError, kMalformed };

constexpr uint8_t kPlainPacket = uint8_t(CqeOpcode::kReceive) << 4;
constexpr uint8_t kSolicitedBit = 0x02;

inline CompletionKind kind_of(const Cqe& cqe) {
    const uint8_t kind = cqe.op_own & ~(Cqe::kOwnerBit | kSolicitedBit);
    if (kind == kPlainPacket) return CompletionKind::kPacket;
    if (kind == (kPlainPacket | Cqe::kCompressed)) return CompletionKind::kTitle;
    if (opcode_of(kind) == CqeOpcode::kReceiveError) return CompletionKind::kError;
    return CompletionKind::kMalformed;
}

// After any other receive error the queue goes on with its next WQE.
constexpr bool stops_receive_queue(Syndrome syndrome) {
    return syndrome == Syndrome::kQueueOperation || syndrome == Syndrome::kLocalProtection ||
           syndrome == Syndrome::kFlushed;
}

// Consecutive slots, of which the first holds a plain packet.
struct PlainRun {
    const Cqe* cqes;
    uint32_t slots;
    uint8_t op_own;

    bool is_packet(const Cqe& cqe) const {
        if (__atomic_load_n(&cqe.op_own, __ATOMIC_RELAXED) != op_own) return false;
        dma_read_barrier();
        return true;
    }
};

struct ReceiveCompletions {
    static constexpr uint32_t kPerArray = sizeof(Cqe) / sizeof(MiniCqe);
    static constexpr uint32_t kWindow = 64;

    CompletionRing ring;
    uint32_t block_left;  // packets of the open block that are still to be consumed
    uint16_t window_position;
    bool compressed;

    // A copy of the block's next arrays, so that slots go back to the NIC as they are consumed.
    alignas(64) MiniCqe window[kWindow];

    void attach(const mlx5dv_cq& cq, bool compresses) {
        ring = CompletionRing::of(cq);
        block_left = 0;
        compressed = compresses;
    }

    bool in_block() const { return block_left != 0; }

    // The next CQE is a plain packet.
    PlainRun plain_run(uint32_t most) const {
        const uint32_t slot = ring.consumed & (ring.size - 1);
        return {ring.entries + slot, std::min(most, ring.size - slot), ring.entries[slot].op_own};
    }

    // The CQEs do not wrap. Their other fields stay readable until the ring is published.
    void consume_plain(uint32_t count) {
        if (compressed) {
            for (Cqe& cqe : std::span(&ring.at(ring.consumed), count)) cqe.op_own = Cqe::kInvalid;
        }
        ring.consumed += count;
    }

    bool is_block_length(uint32_t packets) const { return 2 <= packets && packets <= ring.size; }

    // False, with nothing consumed, if no block can be as long as the title says.
    bool open_block(Cqe& title) {
        const uint32_t packets = title.byte_count.host();
        if (!is_block_length(packets)) return false;
        title.op_own = Cqe::kInvalid;
        block_left = packets;
        prefetch_block(ring.consumed + packets, packets);
        fill_window(ring.consumed + 1);
        return true;
    }

    // The open block's next packets. They stay readable until the next call.
    std::span<const MiniCqe> minis(uint32_t most) {
        if (window_position == kWindow) fill_window(ring.consumed);
        return {window + window_position,
                std::min(most, std::min(block_left, kWindow - window_position))};
    }

    void consume_minis(uint32_t count) {
        ring.consumed += count;
        block_left -= count;
        window_position += count;
    }

    // How many completions wait, up to `most`. It changes nothing, so any thread may ask.
    uint32_t waiting(uint32_t most) const {
        const uint32_t first = ring.consumed;
        uint32_t count = block_left;
        while (count < most) {
            const Cqe* cqe = ring.ready(first + count);
            if (cqe == nullptr) break;
            const uint32_t packets = cqe->byte_count.host();
            const bool block = kind_of(*cqe) == CompletionKind::kTitle && is_block_length(packets);
            count += block ? packets : 1;
        }
        return std::min(count, most);
    }

private:
    // Under load the next block is there already, and about as long as this one.
    void prefetch_block(uint32_t title, uint32_t packets) const {
        __builtin_prefetch(&ring.at(title + 1));
        for (uint32_t i = 0; i < std::min(packets, kWindow); i += kPerArray) {
            __builtin_prefetch(&ring.at(title + i));
        }
    }

    void fill_window(uint32_t first_array) {
        const CompletionRing cq = ring;
        const uint32_t packets = std::min(block_left, kWindow);
        window_position = 0;
        take_array(cq.at(first_array), window);
        for (uint32_t i = kPerArray; i < packets; i += kPerArray) {
            take_array(cq.at(cq.consumed + i), window + i);
        }
    }

    static void take_array(Cqe& slot, MiniCqe* to) {
        std::memcpy(to, &slot, sizeof slot);
        slot.op_own = Cqe::kInvalid;
    }
};

}  // namespace strider
