// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/meter.h"

#include <x86intrin.h>

#include <algorithm>

#include "app/bench/callgrind.h"

extern "C" [[gnu::noinline]] void strider_bench_counted(void (*region)(void*), void* closure) {
    region(closure);
    asm volatile("");  // A tail call would end the counting early.
}

namespace strider::bench {
namespace {

// The fences keep earlier stores out of a region, and make it pay for its own.
uint64_t fenced_ticks() {
    _mm_mfence();
    _mm_lfence();
    const uint64_t now = __rdtsc();
    _mm_lfence();
    return now;
}

}  // namespace

[[gnu::noinline]] void Meter::run(Phase phase, void (*region)(void*), void* closure) {
    if (phase == counted_) return strider_bench_counted(region, closure);
    Total& total = totals_[static_cast<size_t>(phase)];
    const uint64_t start = fenced_ticks();
    region(closure);
    total.ticks += fenced_ticks() - start;
    ++total.regions;
}

double Meter::timer_cost() {
    constexpr int kRegions = 64;
    uint64_t least = UINT64_MAX;
    for (int attempt = 0; attempt < 2000; ++attempt) {
        Meter meter;
        for (int region = 0; region < kRegions; ++region) meter.measure(Phase::kBurst, [] {});
        least = std::min(least, meter.totals_[0].ticks);
    }
    return double(least) / kRegions;
}

double Meter::ticks_per_packet(Phase phase) const {
    static const double overhead = timer_cost();
    const Total& total = totals_[static_cast<size_t>(phase)];
    return (double(total.ticks) - overhead * double(total.regions)) / double(packets_);
}

}  // namespace strider::bench
