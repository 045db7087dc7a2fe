// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/passes.h"

#include <malloc.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <sched.h>
#include <strider/sim.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "app/bench/callgrind.h"
#include "app/bench/contender.h"
#include "app/bench/failure.h"
#include "app/bench/figures.h"

// Stock calls this as it loads, after which every registration by either driver parses
// /proc/self/smaps. A pass never forks, so both are spared that.
extern "C" int ibv_fork_init() {
    return 0;
}

namespace strider::bench {
namespace {

using Samples = std::vector<double>;
using Statistic = double (*)(Samples);

double best(Samples samples) {
    return *std::min_element(samples.begin(), samples.end());
}

double median(Samples samples) {
    std::sort(samples.begin(), samples.end());
    return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

// A driver pays for what freeing its mbufs costs above plain ones, and never earns from it.
double charged(double burst, double free, double plain_free) {
    return burst + std::max(0.0, free - plain_free);
}

struct Timings {
    Samples burst;
    Samples free;

    void add(const Meter& meter) {
        if (meter.packets() == 0) return;
        burst.push_back(meter.ticks_per_packet(Phase::kBurst));
        free.push_back(meter.ticks_per_packet(Phase::kFree));
    }
    [[nodiscard]] double total(Statistic statistic, const Timings& plain) const {
        if (burst.empty() || plain.free.empty()) fail("no packet arrived in time to be measured");
        return charged(statistic(burst), statistic(free), statistic(plain.free));
    }
};

// A host's slow spells outlast a row, so its runs are spread over rounds of all the rows.
constexpr unsigned kRounds = 10;

struct Round {
    unsigned first_run;
    unsigned end_run;
    // Of each row, setting and measure so far: ours, the peer's, and those of plain mbufs.
    std::map<std::tuple<std::string, size_t, std::string>, std::array<Timings, 3>> timings;
};

size_t heap_bytes() {
    const struct mallinfo2 libc = mallinfo2();
    size_t bytes = libc.uordblks + libc.hblkhd;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats heap{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &heap);
        bytes += heap.heap_allocsz_bytes;
    }
    return bytes;
}

// Our side of a row against one setting of its peer, both open at once.
class Match {
public:
    Match(const Options& options, const Row& row, size_t setting, Figures& figures)
        : options_(options),
          row_(row),
          setting_(setting),
          figures_(figures),
          ours_(options, row.work, row.ours, Side::kOurs),
          peer_(options, row.work, row.peers[setting], Side::kPeer) {
        ours_.open();
        peer_.open();
        if (!options.on_model()) {
            ours_.cable_to(peer_);
            peer_.cable_to(ours_);
        }
        verify();
        // The peer's own mbufs, where they are plain, are the best yardstick: they meet the same
        // caches. Then only our side can be charged.
        if (!peer_.gives_plain_mbufs()) plain_ = make_plain_free_workload(row.work);
    }

    void verify() {
        ours_.verify();
        peer_.verify();
    }

    void time(const std::string& measure, Round& round) {
        auto& [ours, peer, plain] = round.timings[{row_.name, setting_, measure}];
        const auto take_turn = [&](Contender& contender, Timings& timings) {
            contender.set_cold(measure == "cold");
            contender.run_lap();  // takes the caches back from the other side
            timings.add(contender.run());
        };
        for (unsigned run = round.first_run; run < round.end_run; ++run) {
            if (run % 2 == 0) take_turn(ours_, ours);
            take_turn(peer_, peer);
            if (run % 2 == 1) take_turn(ours_, ours);
            if (plain_) plain.add(free_plain_mbufs(Meter()));
        }
        if (!plain_) plain = peer;
        record(measure, ours.total(best, plain), peer.total(best, plain));
        record(measure + "_median", ours.total(median, plain), peer.total(median, plain));
    }

    void count_instructions() {
        const auto count = [&](Contender& contender, const std::string& name) {
            const double burst = per_packet(contender.run_lap(Meter(Phase::kBurst)), name);
            if (row_.work.job != Job::kReceive) return std::pair(burst, 0.0);
            return std::pair(burst,
                             per_packet(contender.run_lap(Meter(Phase::kFree)), name + ".free"));
        };
        const auto [our_burst, our_free] = count(ours_, "strider");
        const auto [peer_burst, peer_free] = count(peer_, fmt::format("peer-{}", setting_ + 1));
        const double plain =
            plain_ ? per_packet(free_plain_mbufs(Meter(Phase::kFree)), "") : peer_free;
        record("instructions", charged(our_burst, our_free, plain),
               charged(peer_burst, peer_free, plain));
    }

    void count_bus_work() {
        constexpr std::array kCounters{"doorbells", "pcie_reads", "pcie_writes", "pcie_bytes"};
        const auto count = [&](Contender& contender) {
            contender.run();  // A driver's first refills are not yet in their rhythm.
            Samples counts;
            for (const char* name : kCounters) counts.push_back(double(contender.counter(name)));
            const auto packets = double(contender.run().packets());
            for (size_t index = 0; index < kCounters.size(); ++index) {
                counts[index] =
                    (double(contender.counter(kCounters[index])) - counts[index]) / packets;
            }
            return counts;
        };
        const Samples ours = count(ours_);
        const Samples peer = count(peer_);
        for (size_t index = 0; index < kCounters.size(); ++index) {
            record(kCounters[index], ours[index], peer[index]);
        }
    }

private:
    Meter free_plain_mbufs(Meter meter) {
        Meter unused;
        Wire& wire = ours_.wire();
        const uint32_t batches = run_size(row_.work) / batch_size(row_.work);
        for (uint32_t batch = 0; batch < batches; ++batch) plain_->run_batch(unused, wire, false);
        for (uint32_t batch = 0; batch < batches; ++batch) plain_->run_batch(meter, wire, false);
        return meter;
    }

    double per_packet(const Meter& counted, const std::string& name) {
        const bool keep = !name.empty() && !options_.profiles.empty();
        const std::string profile =
            keep ? fmt::format("{}/{}.{}.out", options_.profiles, row_.name, name) : "";
        return double(take_instruction_count(options_.folder, profile)) / double(counted.packets());
    }

    void record(const std::string& measure, double ours, double peer) {
        const Entrant& entrant = row_.peers[setting_];
        figures_.add({row_.name, measure, ours, peer, entrant.devargs, ours_.mode(), peer_.mode()});
    }

    const Options& options_;
    const Row& row_;
    size_t setting_;
    Figures& figures_;
    Contender ours_;
    Contender peer_;
    std::unique_ptr<Workload> plain_;
};

// What one more queue takes: DPDK's heap, libc's, and the mbufs that wait in an Rx ring.
double bytes_per_queue(const Options& options, Case work, const Entrant& entrant, Side side) {
    const auto bytes_with = [&](uint16_t queues) {
        work.queues = queues;
        Contender contender(options, work, entrant, side);
        const auto before = double(heap_bytes());
        contender.open();
        // A pool is sized for the peak, and a driver may run its ring low between polls.
        const size_t at_start = contender.mbuf_bytes_held();
        contender.run_lap();
        const size_t peak = std::max(at_start, contender.mbuf_bytes_held());
        const size_t held = work.job == Job::kReceive ? peak : 0;
        return double(heap_bytes() + held) - before;
    };
    bytes_with(2);  // Libraries allocate some things once.
    return (bytes_with(4) - bytes_with(2)) / 2;
}

void measure_start(const Options& options, const Row& row, Figures& figures) {
    const std::array entrants{row.ours, row.peers.front()};
    std::array<Samples, 2> microseconds;
    std::array<double, 2> commands{};
    for (unsigned run = 0; run < 2 * std::min(options.runs, 9U); ++run) {
        const unsigned side = run % 2;
        Contender contender(options, row.work, entrants[side], Side(side));
        const auto start = std::chrono::steady_clock::now();
        contender.open();
        contender.run_one_batch();
        const auto taken = std::chrono::steady_clock::now() - start;
        microseconds[side].push_back(std::chrono::duration<double, std::micro>(taken).count());
        commands[side] = double(contender.counter("commands"));
    }
    figures.add({row.name, "start_us", best(microseconds[0]), best(microseconds[1])});
    figures.add({row.name, "start_commands", commands[0], commands[1]});
}

void measure_footprint(const Options& options, const Row& row, Figures& figures) {
    if (times_start(row)) measure_start(options, row, figures);
    if (!weighs_queues(row)) return;
    figures.add({row.name, "queue_bytes", bytes_per_queue(options, row.work, row.ours, Side::kOurs),
                 bytes_per_queue(options, row.work, row.peers.front(), Side::kPeer)});
}

void measure_row(const Options& options, const Row& row, Round& round, Figures& figures) {
    const auto wanted = [&](const char* measure) { return options.measures.contains(measure); };
    if (options.pass == "footprint") return measure_footprint(options, row, figures);
    if (options.pass == "bus" && (row.work.job == Job::kEmptyPoll || row.group == Group::kBare))
        return;
    for (size_t setting = 0; setting < (options.first_setting ? 1 : row.peers.size()); ++setting) {
        Match match(options, row, setting, figures);
        if (options.pass == "instructions") match.count_instructions();
        if (options.pass == "bus") match.count_bus_work();
        if (options.pass != "ticks") continue;
        if (wanted("warm")) match.time("warm", round);
        if (wanted("cold")) match.time("cold", round);
        match.verify();
    }
}

void start_dpdk(const Options& options) {
    // Allowing only an address where no NIC can be leaves every probe to the rows.
    std::vector<std::string> words{"strider-bench", "-a", "0000:00:00.0", "--no-telemetry",
                                   "--log-level=*:error"};
    words.push_back(fmt::format("--lcores=0@{}", options.cpu >= 0 ? options.cpu : sched_getcpu()));
    // Valgrind refuses the address space that EAL reserves for hugepages.
    if (options.huge && options.pass != "instructions") {
        words.emplace_back("--in-memory");
    } else {
        words.insert(words.end(), {"--no-huge", "-m", "512", "--no-shconf"});
    }
    if (options.max_simd_bitwidth != 0) {
        words.push_back(fmt::format("--force-max-simd-bitwidth={}", options.max_simd_bitwidth));
    }
    std::vector<char*> argv;
    argv.reserve(words.size());
    for (std::string& word : words) argv.push_back(word.data());
    if (rte_eal_init(int(argv.size()), argv.data()) < 0) {
        fail("DPDK did not start: {}", rte_strerror(rte_errno));
    }
}

}  // namespace

std::string figures_path(const std::string& folder, const std::string& pass) {
    return fmt::format("{}/{}.json", folder, pass);
}

bool run_pass(const Options& options) {
    if (options.on_model()) strider_sim_set_stepped(1);
    start_dpdk(options);
    Figures figures;
    std::set<const Row*> failed;
    Round round{};
    const unsigned rounds = options.pass == "ticks" ? std::min(kRounds, options.runs) : 1;
    size_t started = 0;
    for (unsigned done = 0; done < rounds; ++done) {
        round.first_run = std::exchange(round.end_run, options.runs * (done + 1) / rounds);
        for (const Row* row : options.rows) {
            fmt::print(stderr, "{} {}/{}: {}\n", options.pass, ++started,
                       rounds * options.rows.size(), row->name);
            try {
                if (!failed.contains(row)) measure_row(options, *row, round, figures);
            } catch (const std::exception& error) {
                fmt::print(stderr, "strider-bench: row {} FAILED: {}\n", row->name, error.what());
                figures.drop(row->name);
                failed.insert(row);
            }
            figures.save(figures_path(options.folder, options.pass));
        }
    }
    return failed.empty();
}

}  // namespace strider::bench
