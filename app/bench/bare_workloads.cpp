// SPDX-License-Identifier: BSD-3-Clause
// Workloads with no driver: mbufs go the way that they would, and are only touched.
#include <algorithm>

#include "app/bench/failure.h"
#include "app/bench/workload.h"

namespace strider::bench {
namespace {

// Mbufs wait in a ring, get one store each, and are freed. One of the last two is measured.
class BareReceive : public Workload {
public:
    BareReceive(const Case& work, Phase measured)
        : measured_(measured),
          pool_(make_pool(work)),
          ring_(kDescriptors),
          packets_(batch_size(work)) {
        refill(0, kDescriptors);
    }

    void run_batch(Meter& meter, Wire& /*wire*/, bool /*verify*/) override {
        std::copy_n(&ring_[next_], packets_.size(), packets_.begin());
        refill(next_, packets_.size());
        next_ = (next_ + packets_.size()) % kDescriptors;
        // As the model's write of a frame does, this brings the mbuf's page into the TLB.
        for (rte_mbuf* packet : packets_) *rte_pktmbuf_mtod(packet, uint8_t*) = 0;
        Meter unused;
        (measured_ == Phase::kBurst ? meter : unused).measure(Phase::kBurst, [&] {
            for (rte_mbuf* packet : packets_) packet->ol_flags = 0;
        });
        (measured_ == Phase::kFree ? meter : unused).measure(Phase::kFree, [&] {
            rte_pktmbuf_free_bulk(packets_.data(), packets_.size());
        });
        meter.add_packets(packets_.size());
    }

private:
    void refill(size_t first, unsigned count) {
        if (rte_mempool_get_bulk(pool_.get(), reinterpret_cast<void**>(&ring_[first]), count) < 0) {
            fail("the pool of plain mbufs is empty");
        }
    }

    Phase measured_;
    Pool pool_;
    std::vector<rte_mbuf*> ring_;
    std::vector<rte_mbuf*> packets_;
    size_t next_ = 0;
};

// Packets are made, get one load each, which is measured, and are freed a batch later.
class BareSend : public Workload {
public:
    explicit BareSend(const Case& work)
        : pool_(make_pool(work)),
          traffic_(work),
          packets_(batch_size(work)),
          sent_(packets_.size()) {}

    void run_batch(Meter& meter, Wire& /*wire*/, bool /*verify*/) override {
        for (rte_mbuf*& packet : packets_) packet = traffic_.packet(serial_++, pool_.get(), false);
        size_t bytes = 0;
        meter.measure(Phase::kBurst, [&] {
            size_t sum = 0;
            for (const rte_mbuf* packet : packets_) sum += packet->data_len;
            bytes = sum;
        });
        meter.add_packets(packets_.size());
        if (bytes != packets_.size() * packets_[0]->pkt_len) fail("the packets differ in length");
        rte_pktmbuf_free_bulk(sent_.data(), sent_.size());
        sent_.swap(packets_);
    }

private:
    Pool pool_;
    Traffic traffic_;
    std::vector<rte_mbuf*> packets_;
    std::vector<rte_mbuf*> sent_;
    uint32_t serial_ = 0;
};

}  // namespace

std::unique_ptr<Workload> make_plain_free_workload(const Case& work) {
    return std::make_unique<BareReceive>(work, Phase::kFree);
}

std::unique_ptr<Workload> make_bare_workload(const Case& work) {
    if (work.job == Job::kSend) return std::make_unique<BareSend>(work);
    return std::make_unique<BareReceive>(work, Phase::kBurst);
}

}  // namespace strider::bench
