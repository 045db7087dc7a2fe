// SPDX-License-Identifier: BSD-3-Clause
// The producer's side of a send queue. Plain data.
#pragma once

#include <infiniband/mlx5dv.h>
#include <strider/wqe.h>

namespace strider {

// A WQE that might run over the ring's end is built in one of these and then copied in, so that no
// writer has to know about wrapping.
struct SpareWqe {
    alignas(kUnitBytes) std::byte bytes[kMaxWqeBytes];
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
    std::byte* open(uint32_t units, SpareWqe& spare) const {
        if ((produced & (size - 1)) + blocks_for(units) > size) [[unlikely]]
            return spare.bytes;
        return block(produced);
    }

    // Gives the opened WQE its control segment and appends it. The NIC has yet to be told.
    void close(std::byte* wqe, const std::byte* end, WqeOpcode opcode, Report report) {
        const uint32_t units = static_cast<size_t>(end - wqe) / kUnitBytes;
        const uint32_t start = produced;
        const bool in_place = wqe == block(start);
        const uint64_t index_opcode = (start & 0xffff) << 8 | static_cast<uint8_t>(opcode);
        // One store, because the doorbell soon loads these eight bytes as one.
        store_at(wqe, Be64::of(index_opcode << 32 | queue_number << 8 | units));
        store_at(wqe + sizeof(Be64), Be64::of(uint64_t{static_cast<uint8_t>(report)} << 32));
        if (!in_place) [[unlikely]]
            copy_in(wqe, units);
        newest = start;
        produced = start + blocks_for(units);
    }

    // Asks for a CQE for the newest WQE, of which the NIC must not have been told.
    void signal_newest() const {
        store_at(block(newest) + offsetof(ControlSegment, report), Report::kAlways);
    }

    // The WQE that starts at `count`, in one piece. Gives its units.
    uint32_t copy_out(uint32_t count, SpareWqe& copy) const {
        const uint32_t stated = control_at(count).units();
        const uint32_t units = stated < kMaxWqeUnits ? stated : kMaxWqeUnits;
        for (uint32_t i = 0; i < blocks_for(units); ++i) {
            std::memcpy(copy.bytes + i * kBlockBytes, block(count + i), kBlockBytes);
        }
        return units;
    }

    // The NIC restarts at 0 when its QP has been through RESET.
    void restart() { produced = reclaimed = newest = 0; }

private:
    [[gnu::noinline]] void copy_in(const std::byte* wqe, uint32_t units) const {
        for (uint32_t i = 0; i < units; ++i) {
            std::memcpy(block(produced + i / kUnitsPerBlock) + i % kUnitsPerBlock * kUnitBytes,
                        wqe + i * kUnitBytes, kUnitBytes);
        }
    }
};

}  // namespace strider
