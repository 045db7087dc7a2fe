// SPDX-License-Identifier: BSD-3-Clause
// Runs the checks on a NIC, and reports on each.
#pragma once

#include <span>
#include <string>

#include "app/info/output.h"
#include "common/discovery.h"

namespace strider::info {

// From the first port to the last. With no `names`, every check runs. True if none failed.
bool run_selftest(std::span<const PortLocation> ports, std::span<const std::string> names,
                  Style style);

}  // namespace strider::info
