// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/launcher/machine.h"

#include <fmt/format.h>

#include <filesystem>
#include <set>

#include "app/sim/launcher/kernel_devices.h"
#include "app/sim/state/sysfs.h"

namespace strider::sim {
namespace {

void check_outputs_are_distinct(const std::vector<NicSpec>& specs) {
    namespace fs = std::filesystem;
    const auto identity = [](const std::string& path) {
        std::error_code unresolved;
        const fs::path resolved = fs::weakly_canonical(fs::absolute(path), unresolved);
        return unresolved ? fs::path(path) : resolved;
    };
    std::set<fs::path> taken;
    for (const NicSpec& spec : specs) {
        if (!spec.in.empty()) taken.insert(identity(spec.in));
    }
    for (const NicSpec& spec : specs) {
        if (spec.out.empty() || fs::is_character_file(spec.out)) continue;
        if (!taken.insert(identity(spec.out)).second) {
            throw std::runtime_error(
                fmt::format("out={} would overwrite an in= or another out=", spec.out));
        }
    }
}

void check_one_wire_each(const std::vector<NicSpec>& specs) {
    std::vector<int> far_end(specs.size(), kNobody);
    const auto attach = [&](int nic, int peer) {
        if (!specs[nic].tap.empty() || (far_end[nic] != kNobody && far_end[nic] != peer)) {
            throw std::runtime_error(fmt::format("mlx5_{} has two wires, but only one port", nic));
        }
        far_end[nic] = peer;
    };
    for (const NicSpec& spec : specs) {
        if (spec.peer == kNobody) continue;
        attach(static_cast<int>(spec.settings.index), spec.peer);
        attach(spec.peer, static_cast<int>(spec.settings.index));
    }
}

}  // namespace

Machine::Machine(const std::string& folder, const std::vector<std::string>& specs, uint64_t seed,
                 bool trap_uar)
    : seed_(seed),
      trap_uar_(trap_uar),
      state_(folder, specs.size()),
      wiring_(state_),
      next_kernel_index_(specs.size()) {
    for (const std::string& text : specs) specs_.push_back(read_spec(text, specs_.size()));
    for (const NicSpec& spec : specs_) check_cable(spec);
    check_one_wire_each(specs_);
    check_outputs_are_distinct(specs_);
    for (uint32_t nic = 0; nic < specs_.size(); ++nic) {
        state_.ports()[nic].settings.index = nic;
        install(state_.ports()[nic], Wiring::Ends(specs_[nic]), nic);
        publish_in_sysfs(state_, state_.ports()[nic]);
    }
    lay_cables();
}

NicSpec Machine::read_spec(std::string_view text, uint32_t nic) const {
    NicSettings defaults = seeded_settings(seed_, nic);
    defaults.trap_uar = trap_uar_;
    try {
        return parse_spec(text, defaults);
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(fmt::format("mlx5_{}: {}", nic, error.what()));
    }
}

void Machine::check_cable(const NicSpec& spec) const {
    if (spec.peer == kNobody || spec.peer == static_cast<int>(spec.settings.index)) return;
    const std::string cable = fmt::format("mlx5_{}: wire=mlx5_{}", spec.settings.index, spec.peer);
    if (static_cast<size_t>(spec.peer) >= specs_.size()) {
        throw std::runtime_error(cable + " names no NIC: add a --nic for it");
    }
    if (specs_[spec.peer].settings.link != spec.settings.link) {
        throw std::runtime_error(cable + " would join Ethernet to InfiniBand");
    }
}

void Machine::install(Port& port, Wiring::Ends ends, uint32_t kernel_index) {
    const NicSpec& spec = specs_[port.settings.index];
    port.settings = spec.settings;
    port.host = spec.host;
    port.carrier = true;
    port.paused = false;
    port.lid = port.infiniband() ? first_lid(spec.settings.index) : 0;
    wiring_.connect(port, std::move(ends));
    std::construct_at(&port.counters);
    std::construct_at(&port.received);
    std::construct_at(&port.sent);
    register_kernel_devices(port, spec, port.name(), kernel_index);
}

void Machine::lay_cables() {
    for (const NicSpec& spec : specs_) {
        int peer = spec.peer;
        for (const NicSpec& other : specs_) {
            if (peer == kNobody && other.peer == static_cast<int>(spec.settings.index)) {
                peer = static_cast<int>(other.settings.index);
            }
        }
        if (peer != kNobody && specs_[peer].settings.link != spec.settings.link) peer = kNobody;
        state_.ports()[spec.settings.index].peer = peer;
    }
    for (const Port& port : state_.ports()) refresh_sysfs(state_, port);
}

}  // namespace strider::sim
