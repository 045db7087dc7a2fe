// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/report.h"

#include <fmt/format.h>
#include <rte_version.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <utility>

#include "app/bench/targets.h"

namespace strider::bench {
namespace {

struct Column {
    const char* measure;
    const char* heading;
    int decimals;
};

struct Table {
    const char* caption;
    std::vector<Column> columns;
    bool with_means = false;
};

constexpr int kTitleWidth = 36;
constexpr int kCellWidth = 25;

std::vector<Table> tables() {
    return {
        {"CPU per packet",
         {{"warm", "ticks, warm, best", 1},
          {"cold", "ticks, cold, best", 1},
          {"instructions", "instructions", 1}},
         true},
        {"Median runs",
         {{"warm_median", "ticks, warm", 1}, {"cold_median", "ticks, cold", 1}},
         true},
        {"Bus per packet",
         {{"doorbells", "doorbells", 3},
          {"pcie_reads", "PCIe reads", 3},
          {"pcie_writes", "PCIe writes", 3},
          {"pcie_bytes", "PCIe bytes", 1}}},
        {"Footprint",
         {{"queue_bytes", "bytes per queue", 0},
          {"start_us", "us to first packet", 0},
          {"start_commands", "kernel commands", 0}}},
    };
}

std::string cpu_name() {
    std::ifstream info("/proc/cpuinfo");
    std::string family;
    for (std::string line; std::getline(info, line);) {
        const std::string value = line.substr(std::min(line.find(':') + 2, line.size()));
        if (line.starts_with("cpu family")) family = value;
        if (line.starts_with("model name")) return fmt::format("{} (family {})", value, family);
    }
    return "unknown CPU";
}

std::string nic_name(const Options& options) {
    return options.on_model() ? "the software ConnectX"
                              : fmt::format("ports {}", fmt::join(options.ports, " and "));
}

void print_group(const Table& table, Group group, const Figures& figures) {
    int printed = 0;
    for (const Row& row : all_rows()) {
        if (row.group != group) continue;
        std::string cells;
        for (const Column& column : table.columns) {
            const Figure* figure = figures.hardest(row.name, column.measure);
            cells += figure == nullptr
                         ? std::string(kCellWidth, ' ')
                         : fmt::format("{0:10.{3}f}{1:9.{3}f}{2:6.2f}", figure->ours, figure->peer,
                                       figure->ratio(), column.decimals);
        }
        cells.erase(cells.find_last_not_of(' ') + 1);
        if (cells.empty()) continue;
        fmt::print("{:<{}}{}\n", row.title, kTitleWidth, cells);
        ++printed;
    }
    if (!table.with_means || printed < 2 || !drivers_compete(group)) return;
    fmt::print("{:<{}}", fmt::format("  geometric mean, {}", name_of(group)), kTitleWidth);
    for (const Column& column : table.columns) {
        fmt::print("{:{}.2f}", geometric_mean(figures, group, column.measure), kCellWidth);
    }
    fmt::print("\n");
}

void print_table(Table table, const Figures& figures) {
    std::erase_if(table.columns, [&](const Column& column) {
        return std::none_of(figures.all().begin(), figures.all().end(),
                            [&](const Figure& figure) { return figure.measure == column.measure; });
    });
    if (table.columns.empty()) return;
    fmt::print("\n{:<{}}", table.caption, kTitleWidth);
    for (const Column& column : table.columns) fmt::print("{:>{}}", column.heading, kCellWidth);
    fmt::print("\n{:{}}", "", kTitleWidth);
    for (size_t count = table.columns.size(); count > 0; --count) {
        fmt::print("{:>10}{:>9}{:>6}", "strider", "peer", "ratio");
    }
    fmt::print("\n");
    for (const Group group : {Group::kHeadline, Group::kFurther, Group::kVerbs, Group::kBare}) {
        print_group(table, group, figures);
    }
}

void print_modes(const Figures& figures) {
    const char* heading = "\nBurst modes, and the peer's best setting\n";
    for (const Row& row : all_rows()) {
        const Figure* figure = figures.hardest(row.name, "warm");
        if (figure == nullptr) figure = figures.hardest(row.name, "instructions");
        if (figure == nullptr || !drivers_compete(row.group)) continue;
        fmt::print("{}{:<20}{}\n{:>19} {}  {}\n", std::exchange(heading, ""), row.name,
                   figure->our_mode, "peer:", figure->peer_mode, figure->setting);
    }
}

void print_targets(const Figures& figures) {
    fmt::print("\n{:<56}{:>6}{:>9}\n", "Targets, as strider / peer", "limit", "reached");
    for (const Verdict& verdict : judge(figures)) {
        fmt::print("{:<56}{:6.2f}{:9.3f}  {}", verdict.target, verdict.limit, verdict.reached,
                   verdict.outcome());
        if (!verdict.missed.empty()) fmt::print(": {}", fmt::join(verdict.missed, ", "));
        if (verdict.measured < verdict.rows) {
            fmt::print(" ({} of {} rows)", verdict.measured, verdict.rows);
        }
        fmt::print("\n");
    }
}

json_t* row_to_json(const Row& row, const Figures& figures) {
    json_t* hardest = json_object();
    json_t* tried = json_array();
    for (const Figure& figure : figures.all()) {
        if (figure.row != row.name) continue;
        json_array_append_new(tried, json_pack("[ssff]", figure.measure.c_str(),
                                               figure.setting.c_str(), figure.ours, figure.peer));
        if (&figure != figures.hardest(row.name, figure.measure)) continue;
        json_t* item = to_json(figure);
        json_object_del(item, "row");
        json_object_del(item, "measure");
        json_object_set_new(item, "ratio",
                            std::isinf(figure.ratio()) ? json_null() : json_real(figure.ratio()));
        json_object_set_new(hardest, figure.measure.c_str(), item);
    }
    return json_pack("{ss ss ss ss ss so so}", "name", row.name.c_str(), "title", row.title.c_str(),
                     "group", name_of(row.group), "peer", name_of(row.peers.front().engine),
                     "devargs", row.work.devargs.c_str(), "measures", hardest, "tried", tried);
}

}  // namespace

void print_report(const Options& options, const Figures& figures) {
    fmt::print("strider against net_mlx5 of {}, on {}; {}\n", rte_version(), nic_name(options),
               cpu_name());
    if (options.first_setting) fmt::print("Only one setting of stock was tried for each row.\n");
    for (const Table& table : tables()) print_table(table, figures);
    print_modes(figures);
    print_targets(figures);
}

void write_report(const Options& options, const Figures& figures) {
    json_t* rows = json_array();
    for (const Row* row : options.rows) json_array_append_new(rows, row_to_json(*row, figures));
    json_t* targets = json_array();
    for (const Verdict& verdict : judge(figures)) {
        json_t* missed = json_array();
        for (const auto& row : verdict.missed)
            json_array_append_new(missed, json_string(row.c_str()));
        json_array_append_new(
            targets, json_pack("{ss sf so? ss so}", "target", verdict.target.c_str(), "limit",
                               verdict.limit, "reached", json_real(verdict.reached), "outcome",
                               verdict.outcome(), "missed", missed));
    }
    write_json(
        json_pack("{ss ss ss si si sb sb ss ss so so}", "cpu", cpu_name().c_str(), "dpdk",
                  rte_version(), "nic", nic_name(options).c_str(), "runs", options.runs,
                  "max_simd_bitwidth", options.max_simd_bitwidth, "hugepages", options.huge,
                  "first_setting", options.first_setting, "devargs", options.devargs.c_str(),
                  "stock_devargs", options.stock_devargs.c_str(), "rows", rows, "targets", targets),
        options.json);
}

}  // namespace strider::bench
