// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/contender.h"

#include <strider/sim.h>

#include <algorithm>
#include <bit>

#include "app/bench/failure.h"

namespace strider::bench {

uint32_t lap_size(const Case& work) {
    return work.queues * kDescriptors / std::bit_floor(work.mbufs);
}

uint32_t run_size(const Case& work) {
    return lap_size(work) * (work.queues == 1 ? 4 : 1);
}

Contender::Contender(const Options& options, const Case& work, const Entrant& entrant, Side side)
    : work_(work),
      entrant_(entrant),
      index_(static_cast<unsigned>(side)),
      on_model_(options.on_model()),
      pools_(make_pools(work)) {
    if (side == Side::kOurs) entrant_.devargs += "," + options.devargs;
    if (entrant.engine == Engine::kStock) entrant_.devargs += "," + options.stock_devargs;
    if (!on_model_) {
        pci_ = options.ports[index_];
        return;
    }
    nic_ = fmt::format("mlx5_{}", index_);
    pci_ = fmt::format("0000:{:x}:00.0", 0x5e + index_);
    const std::string spec = merge_settings({"model=cx5,block=32", work.nic, entrant.nic});
    if (strider_sim_replace(nic_.c_str(), spec.c_str()) != 0) fail("the model refused {}", spec);
    wire_ = make_model_wire(nic_, on_infiniband(entrant), cold_);
}

void Contender::open() {
    if (entrant_.engine == Engine::kStrider || entrant_.engine == Engine::kStock) {
        workload_ = make_ethdev_workload(work_, entrant_, pci_, pools_);
    } else if (entrant_.engine == Engine::kNoDriver) {
        workload_ = make_bare_workload(work_);
    } else {
        workload_ = make_verbs_workload(work_, entrant_, index_);
    }
}

void Contender::cable_to(Contender& other) {
    wire_ = make_cable(*other.workload_->port());
}

void Contender::run_packets(Meter& meter, uint32_t packets, bool verify) {
    try {
        for (uint32_t done = 0; done < packets; done += batch_size(work_)) {
            workload_->run_batch(meter, *wire_, verify);
        }
    } catch (const std::runtime_error& error) {
        fail("{} ({}): {}", name_of(entrant_.engine), merge_settings({entrant_.devargs}),
             error.what());
    }
}

Meter Contender::run() {
    Meter meter;
    run_packets(meter, run_size(work_), false);
    return meter;
}

Meter Contender::run_lap(Meter meter) {
    run_packets(meter, lap_size(work_), false);
    return meter;
}

void Contender::run_one_batch() {
    Meter unused;
    run_packets(unused, 1, true);
}

void Contender::verify() {
    const bool witnessed = on_model_ && !work_.witness.empty();
    const uint64_t before = witnessed ? counter(work_.witness.c_str()) : 0;
    const uint32_t packets = lap_size(work_) + batch_size(work_);
    Meter unused;
    run_packets(unused, packets, true);
    if (!witnessed) return;
    // Inlining is in bytes, and must cover whole frames. A lone completion is not compressed.
    const uint64_t wanted = work_.witness == "inline_bytes" ? packets * work_.length : packets;
    const uint64_t counted = counter(work_.witness.c_str()) - before;
    if (counted < wanted * 8 / 10) {
        fail("{} took another path: {} rose by {}, not {}", name_of(entrant_.engine), work_.witness,
             counted, wanted);
    }
}

uint64_t Contender::counter(const char* name) const {
    return strider_sim_counter(nic_.c_str(), name);
}

size_t Contender::mbuf_bytes_held() const {
    const rte_mempool* pool = pools_.front().get();
    return size_t{rte_mempool_in_use_count(pool)} * (pool->header_size + pool->elt_size);
}

}  // namespace strider::bench
