// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/targets.h"

#include <algorithm>
#include <cmath>

namespace strider::bench {
namespace {

using Filter = bool (*)(const Row&);

bool in_headline(const Row& row) {
    return row.group == Group::kHeadline;
}
bool in_further(const Row& row) {
    return row.group == Group::kFurther;
}
bool uses_bus(const Row& row) {
    return drivers_compete(row.group) && row.work.job != Job::kEmptyPoll;
}

Verdict worst_row(const Figures& figures, const std::string& target, const char* measure,
                  double limit, auto filter) {
    Verdict verdict{target, limit};
    for (const Row& row : all_rows()) {
        if (!filter(row)) continue;
        ++verdict.rows;
        const Figure* figure = figures.hardest(row.name, measure);
        if (figure == nullptr) continue;
        ++verdict.measured;
        verdict.reached = std::max(verdict.reached, figure->ratio());
        if (figure->ratio() > limit) verdict.missed.push_back(row.name);
    }
    return verdict;
}

Verdict headline_mean(const Figures& figures, const char* target, const char* measure,
                      double limit) {
    Verdict verdict = worst_row(figures, target, measure, limit, in_headline);
    verdict.reached = geometric_mean(figures, Group::kHeadline, measure);
    verdict.missed.clear();
    return verdict;
}

}  // namespace

const char* Verdict::outcome() const {
    if (!missed.empty()) return "MISSED";
    if (measured < rows) return "partial";
    return reached <= limit ? "met" : "MISSED";
}

double geometric_mean(const Figures& figures, Group group, const std::string& measure) {
    double logarithms = 0;
    int count = 0;
    for (const Row& row : all_rows()) {
        const Figure* figure = figures.hardest(row.name, measure);
        if (row.group != group || figure == nullptr) continue;
        logarithms += std::log(figure->ratio());
        ++count;
    }
    return count == 0 ? 0 : std::exp(logarithms / count);
}

std::vector<Verdict> judge(const Figures& figures) {
    const auto worst = [&](const std::string& target, const char* measure, double limit,
                           Filter filter) {
        return worst_row(figures, target, measure, limit, filter);
    };
    std::vector<Verdict> verdicts{
        headline_mean(figures, "Ticks, warm, headline: geometric mean", "warm", 0.5),
        worst("Ticks, warm, headline: worst row", "warm", 0.7, in_headline),
        worst("Instructions, headline: worst row", "instructions", 0.5, in_headline),
        headline_mean(figures, "Ticks, cold, headline: geometric mean", "cold", 0.8),
        worst("Ticks, cold, headline: worst row", "cold", 1, in_headline),
        worst("Ticks, warm, further: worst row", "warm", 1, in_further),
        worst("Ticks, cold, further: worst row", "cold", 1, in_further),
        worst("Doorbells: worst row", "doorbells", 1, uses_bus),
        worst("PCIe reads: worst row", "pcie_reads", 1, uses_bus),
        worst("PCIe writes: worst row", "pcie_writes", 1, uses_bus),
        worst("PCIe bytes: worst row", "pcie_bytes", 1, uses_bus),
        worst("Memory per queue: worst row", "queue_bytes", 1, weighs_queues),
        worst("Time from probe to first packet", "start_us", 1, times_start),
    };
    for (const Row& row : all_rows()) {
        if (row.group != Group::kVerbs) continue;
        verdicts.push_back(worst_row(figures, "Ticks, warm: " + row.title, "warm", row.tick_limit,
                                     [&](const Row& other) { return &other == &row; }));
    }
    std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.measured == 0; });
    return verdicts;
}

}  // namespace strider::bench
