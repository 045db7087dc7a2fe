// SPDX-License-Identifier: BSD-3-Clause
// What the kernel makes when it probes a NIC: the RDMA device and its netdevs.
#pragma once

#include "app/sim/launcher/spec.h"

namespace strider::sim {

constexpr uint16_t first_lid(uint32_t nic) {
    return nic + 1;
}

constexpr uint32_t netdev_qpn(uint32_t nic) {
    return 0x48 + nic;
}

// Fills the port in and marks it present. Each `kernel_index` gives other interface indices.
void register_kernel_devices(Port& port, const NicSpec& spec, std::string_view name,
                             uint32_t kernel_index);

}  // namespace strider::sim
