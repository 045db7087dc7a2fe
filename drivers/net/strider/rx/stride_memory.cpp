// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/rx/stride_memory.h"

#include <rte_alarm.h>
#include <rte_errno.h>

#include <atomic>
#include <mutex>

#include "common/error.h"

namespace strider {
namespace {

constexpr uint64_t kSweepMicroseconds = 100'000;

// Pools whose queue is gone, linked through their private data.
struct Retired {
    std::mutex mutex;
    rte_mempool* first = nullptr;
    bool alarm_set = false;
} retired;

rte_mempool*& next_retired(rte_mempool* pool) {
    return *static_cast<rte_mempool**>(rte_mempool_get_priv(pool));
}

bool is_unused(rte_mempool* pool) {
    bool unused = true;
    const auto look = [](rte_mempool*, void* all_free, void* buffer, unsigned) {
        *static_cast<bool*>(all_free) &= static_cast<StrideBuffer*>(buffer)->is_free();
    };
    rte_mempool_obj_iter(pool, look, &unused);
    return unused;
}

void on_sweep_alarm(void*) {
    {
        const std::scoped_lock lock(retired.mutex);
        retired.alarm_set = false;
    }
    free_unused_stride_memory();
}

void init_stride_buffer(rte_mempool*, void*, void* object, unsigned) {
    auto* buffer = static_cast<StrideBuffer*>(object);
    *buffer = {};
    buffer->lenders.free_cb = [](void*, void*) {};  // DPDK asserts that there is one
    rte_mbuf_ext_refcnt_set(&buffer->lenders, 1);
    buffer->iova_distance = rte_mempool_virt2iova(object) - reinterpret_cast<uintptr_t>(object);
}

}  // namespace

void free_unused_stride_memory() noexcept {
    const std::scoped_lock lock(retired.mutex);
    for (rte_mempool** link = &retired.first; *link != nullptr;) {
        rte_mempool* pool = *link;
        if (is_unused(pool)) {
            *link = next_retired(pool);
            rte_mempool_free(pool);
        } else {
            link = &next_retired(pool);
        }
    }
    if (retired.first != nullptr && !retired.alarm_set) {
        retired.alarm_set = rte_eal_alarm_set(kSweepMicroseconds, on_sweep_alarm, nullptr) == 0;
    }
}

void RetireStrideMemory::operator()(rte_mempool* pool) const noexcept {
    {
        const std::scoped_lock lock(retired.mutex);
        next_retired(pool) = retired.first;
        retired.first = pool;
    }
    free_unused_stride_memory();
}

StrideMemory allocate_stride_memory(uint32_t buffers, uint32_t buffer_bytes, int socket) {
    static std::atomic<uint32_t> serial;
    free_unused_stride_memory();

    // The last line is for the two-byte shift, and for copies that end on a line.
    const uint32_t bytes =
        sizeof(StrideBuffer) + RTE_PKTMBUF_HEADROOM + buffer_bytes + 2 * StrideRing::kLine;
    const std::string name = format("strider_%u", serial++);
    for (const int where : {socket, SOCKET_ID_ANY}) {
        rte_mempool* pool =
            rte_mempool_create(name.c_str(), buffers, bytes, 0, sizeof(void*), nullptr, nullptr,
                               init_stride_buffer, nullptr, where, 0);
        if (pool != nullptr) return StrideMemory(pool);
    }
    fail(ENOMEM,
         "no DPDK memory for %u stride buffers of %u bytes (%s); give EAL more, or use fewer "
         "descriptors",
         buffers, buffer_bytes, rte_strerror(rte_errno));
}

void list_buffers(rte_mempool& memory, std::span<StrideBuffer*> buffers) {
    const auto note = [](rte_mempool*, void* list, void* buffer, unsigned index) {
        static_cast<StrideBuffer**>(list)[index] = static_cast<StrideBuffer*>(buffer);
    };
    rte_mempool_obj_iter(&memory, note, buffers.data());
}

}  // namespace strider
