// SPDX-License-Identifier: BSD-3-Clause
// --trap-uar: sees each access to a doorbell page, by letting it fault and then single-stepping it.
#pragma once

#include <memory>

#include "app/sim/preload/device_file.h"

namespace strider::sim {

// Both need the Process lock. The first takes over a mapping that the program has just made.
void trap_uar_mapping(const std::shared_ptr<DeviceFile>& file, void* address, size_t length,
                      size_t offset);
void untrap_uar_mappings(const void* address, size_t length);

}  // namespace strider::sim
