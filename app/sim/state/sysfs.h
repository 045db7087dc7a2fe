// SPDX-License-Identifier: BSD-3-Clause
// The files by which a NIC shows in sys/ and dev/ of the scratch folder.
#pragma once

#include "app/sim/state/state.h"

namespace strider::sim {

// Brings the files into line with the port: its PCI function, and its kernel devices if present.
void publish_in_sysfs(const State& state, const Port& port);
// Hot unplug: the PCI function goes too.
void withdraw_from_sysfs(const State& state, const Port& port);
// Rewrites the files whose content changes while the device lives.
void refresh_sysfs(const State& state, const Port& port);

}  // namespace strider::sim
