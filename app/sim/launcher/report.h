// SPDX-License-Identifier: BSD-3-Clause
// The JSON report of a run.
#pragma once

#include <string>

#include "app/sim/state/state.h"

namespace strider::sim {

std::string make_report(const State& state);

}  // namespace strider::sim
