// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/rx/stride_ring.h"

#include <utility>

namespace strider {
namespace {

// How many spares to look at before giving up, so that held buffers cannot slow reception down.
constexpr uint32_t kSpareProbes = 8;

}  // namespace

void StrideRing::init(const StrideShape& new_shape, rte_mempool* mbuf_pool, uint32_t wqes,
                      std::span<StrideBuffer*> all_buffers) {
    *this = {};
    shape = new_shape;
    pool = mbuf_pool;
    wq.size = wqes;
    buffers = all_buffers.data();
    spare_count = all_buffers.size() - wqes;
    stash_first = kStashSize;

    const uint32_t room = rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM;
    const uint32_t longest = std::min(shape.copy_up_to, room) + shape.shift + shape.crc;
    quick_copy_up_to = std::min(longest, room / kLine * kLine);
}

void StrideRing::restart(ReceiveRing<StridingWqe> ring) {
    end_lending();
    wq = ring;
    broken = false;
    for (uint32_t slot = 0; slot < wq.size; ++slot) write_wqe(slot);
    wq.posted = wq.size;
    next_stride = open_buffer();
    wq.publish();
}

void StrideRing::free_mbufs() {
    end_lending();
    while (stash_first < kStashSize) rte_mbuf_raw_free(stash[stash_first++]);
}

void StrideRing::restock_from_pool() {
    const uint32_t count = take_what_is_left(pool, stash);
    stash_first = kStashSize - count;
    std::memmove(stash.data() + stash_first, stash.data(), count * sizeof(void*));
}

bool StrideRing::copy(rte_mbuf* mbuf, const uint8_t* data, RxCounters& counters) const {
    const uint32_t room = mbuf->buf_len - mbuf->data_off;
    if (mbuf->pkt_len > room && !shape.scatter) {
        counters.add(RxCounter::kTooLong);
        return false;
    }
    data += shape.shift;
    uint32_t left = mbuf->pkt_len;
    for (rte_mbuf* last = mbuf;; last = last->next, ++mbuf->nb_segs) {
        const uint32_t space = last->buf_len - last->data_off;
        std::memcpy(rte_pktmbuf_mtod(last, void*), data, std::min(left + shape.crc, space));
        last->data_len = std::min(left, space);
        data += last->data_len;
        left -= last->data_len;
        if (left == 0) return true;
        last->next = rte_pktmbuf_alloc(pool);
        if (last->next == nullptr) break;
        last->next->data_off = 0;
    }
    rte_pktmbuf_free(std::exchange(mbuf->next, nullptr));
    mbuf->nb_segs = 1;
    counters.add(RxCounter::kNoMbuf);
    counters.add(RxCounter::kChainDropped);
    return false;
}

// Finds the buffer that will replace this one, and takes a reference for every stride at once.
bool StrideRing::begin_lending() {
    StrideBuffer** spares = buffers + wq.size;
    bool found = false;
    for (uint32_t left = std::min(spares_in_use, kSpareProbes); left != 0 && !found; --left) {
        spare = spare + 1 < spares_in_use ? spare + 1 : 0;
        found = spares[spare]->is_free();
    }
    if (!found && spares_in_use == spare_count) {
        claimed_until = end;
        return false;
    }
    if (!found) spare = spares_in_use++;
    rte_mbuf_ext_refcnt_set(&current->lenders, 1 + (1U << shape.log_strides));
    return true;
}

// Gives back the references that no mbuf took, and swaps the buffer for the spare.
void StrideRing::end_lending() {
    if (lent == 0) return;
    const uint16_t unused = (1U << shape.log_strides) - std::exchange(lent, 0);
    if (unused != 0) __atomic_fetch_sub(&current->lenders.refcnt, unused, __ATOMIC_RELEASE);
    const uint32_t slot = wq.slot_of(wq.posted);
    std::swap(buffers[slot], buffers[wq.size + spare]);
}

void StrideRing::write_wqe(uint32_t slot) const {
    StrideBuffer& buffer = *buffers[slot];
    const auto address = reinterpret_cast<uintptr_t>(buffer.strides());
    wq.entries[slot] = {{}, {Be32::of(shape.buffer_bytes()), buffer.lkey, Be64::of(address)}};
}

uint8_t* StrideRing::open_buffer() {
    current = buffers[wq.slot_of(wq.posted)];
    claimed_until = current->strides() - RTE_PKTMBUF_HEADROOM;
    end = current->strides() + shape.buffer_bytes();
    return current->strides();
}

// The current WQE is finished. Gives the first stride of the next.
uint8_t* StrideRing::repost() {
    if (lent != 0) {
        end_lending();
        write_wqe(wq.slot_of(wq.posted));
    }
    ++wq.posted;
    return open_buffer();
}

}  // namespace strider
