// SPDX-License-Identifier: BSD-3-Clause
// The socket ioctls of a modelled netdev. Both give 0 or a negative errno.
#pragma once

#include <optional>

#include "app/sim/netdev/interface.h"

namespace strider::sim {

// Nothing if the request is for the real kernel.
std::optional<int> netdev_ioctl(unsigned long request, void* argument);

int ethtool_ioctl(const Interface& interface, void* command);

}  // namespace strider::sim
