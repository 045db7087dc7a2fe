// SPDX-License-Identifier: BSD-3-Clause
// The benchmark's results, as tables and as JSON.
#pragma once

#include "app/bench/figures.h"
#include "app/bench/options.h"

namespace strider::bench {

void print_report(const Options& options, const Figures& figures);
void write_report(const Options& options, const Figures& figures);

}  // namespace strider::bench
