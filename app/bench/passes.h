// SPDX-License-Identifier: BSD-3-Clause
// The measurements. Each pass is a process of its own, since each needs its own surroundings:
// "ticks" runs bare, "instructions" under callgrind, and "bus" with the doorbells trapped.
#pragma once

#include <string>

#include "app/bench/options.h"

namespace strider::bench {

// Runs options.pass and saves its figures. False if a row failed.
bool run_pass(const Options& options);

std::string figures_path(const std::string& folder, const std::string& pass);

}  // namespace strider::bench
