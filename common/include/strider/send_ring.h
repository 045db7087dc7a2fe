// SPDX-License-Identifier: BSD-3-Clause
// The producer's side of a send queue. Plain data.
#pragma once

#include <infiniband/mlx5dv.h>
#include <strider/wqe.h>

#include <algorithm>

namespace strider {

// A WQE that might run over the ring's end is built in one of these and then copied in, so that no
// writer has to know about wrapping.
struct SpareWqe {
    alignas(kUnitBytes) std::byte bytes[kMaxWqeBytes];
};

// A WQE that is being built.
struct Draft {
    std::byte* start;
    bool aside;  // in a SpareWqe

    std::byte* body() const { return start + sizeof(ControlSegment); }
};

struct SendRing {
    std::byte* blocks;
    volatile uint32_t* record;
    uint32_t size;  // in blocks; a power of two
    uint32_t queue_number;
    // Free-running counts of blocks. The NIC sees their low 16 bits.
    uint32_t produced;
    uint32_t reclaimed;
    uint32_t newest;  // where the last WQE starts

    static SendRing of(const mlx5dv_qp& qp, uint32_t queue_number) {
        return {static_cast<std::byte*>(qp.sq.buf), &qp.dbrec[MLX5_SND_DBR], qp.sq.wqe_cnt,
                queue_number};
    }

    uint32_t used() const { return produced - reclaimed; }
    uint32_t room() const { return size - used(); }
    std::byte* block(uint32_t count) const {
        return blocks + size_t{count & (size - 1)} * kBlockBytes;
    }
    ControlSegment control_at(uint32_t count) const {
        return load_from<ControlSegment>(block(count));
    }
    // Where the WQE that starts at `count` ends.
    uint32_t end_of(uint32_t count) const { return count + blocks_for(control_at(count).units()); }

    // Where to build a WQE of at most `units`, for which there must be room.
    Draft open(uint32_t units, SpareWqe& spare) const {
        if ((produced & (size - 1)) + blocks_for(units) > size) [[unlikely]]
            return {spare.bytes, true};
        return open_block();
    }
    Draft open_block() const { return {block(produced), false}; }

    // Gives the WQE its control segment and appends it. The NIC has yet to be told.
    void close(Draft wqe, const std::byte* end, WqeOpcode opcode, Report report) {
        const uint32_t units = static_cast<size_t>(end - wqe.start) / kUnitBytes;
        const uint32_t first = produced;
        const uint64_t index_opcode = (first & 0xffff) << 8 | uint32_t(opcode);
        write_control(wqe.start, index_opcode << 32 | (queue_number << 8 | units), report);
        if (wqe.aside) [[unlikely]]
            copy_in(blocks, block(first), blocks + size_t{size} * kBlockBytes, wqe.start, end);
        newest = first;
        produced = first + blocks_for(units);
    }

    // Asks for a CQE for the newest WQE, of which the NIC must not have been told.
    void signal_newest() const {
        store_at(block(newest) + offsetof(ControlSegment, report), Report::kAlways);
    }

    // The WQE that starts at `count`, in one piece. Gives its units.
    uint32_t copy_out(uint32_t count, SpareWqe& copy) const {
        const uint32_t units = std::min(control_at(count).units(), kMaxWqeUnits);
        for (uint32_t i = 0; i < blocks_for(units); ++i) {
            std::memcpy(copy.bytes + i * kBlockBytes, block(count + i), kBlockBytes);
        }
        return units;
    }

    // The NIC restarts at 0 when its QP has been through RESET.
    void restart() { produced = reclaimed = newest = 0; }

private:
    [[gnu::noinline]] static void copy_in(std::byte* ring, std::byte* to, const std::byte* ring_end,
                                          const std::byte* wqe, const std::byte* wqe_end) {
        const ptrdiff_t before_wrap = std::min(wqe_end - wqe, ring_end - to);
        std::copy(wqe, wqe + before_wrap, to);
        std::copy(wqe + before_wrap, wqe_end, ring);
    }
};

}  // namespace strider
