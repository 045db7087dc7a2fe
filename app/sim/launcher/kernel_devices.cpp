// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/launcher/kernel_devices.h"

#include <fmt/core.h>

namespace strider::sim {
namespace {

// Far above those of the host's own interfaces.
constexpr unsigned kFirstInterfaceIndex = 1'000'000;
constexpr uint32_t kQpnsBetweenChildren = 0x100;

// Each partition has a subnet of its own, starting from 192.168.56.0/24 and fd00::/64.
IpAddress default_ipv4(size_t partition, unsigned host) {
    return *IpAddress::parse(fmt::format("192.168.{}.{}", 56 + partition, host));
}

IpAddress default_ipv6(size_t partition, unsigned host) {
    return *IpAddress::parse(fmt::format("fd00:0:0:{}::{}", partition, host));
}

std::vector<InterfaceAddress> default_addresses(const Port& port, size_t partition) {
    if (!port.infiniband()) return {};
    const unsigned host = 24 + port.settings.index;
    const Gid link_local = port.gid();
    return {{default_ipv4(partition, host), 24},
            {default_ipv6(partition, host), 64},
            {IpAddress::of(AF_INET6, link_local.data()), 64}};
}

Netdev make_netdev(const Port& port, const NetdevSpec& spec, size_t position) {
    const uint32_t nic = port.settings.index;
    std::string name =
        port.infiniband() ? fmt::format("ib{}", nic) : fmt::format("enp{}s0", 0x5e + nic);
    if (position != 0) name += fmt::format(".{:04x}", spec.pkey);
    Netdev netdev;
    netdev.name = FixedText<IFNAMSIZ>(name);
    netdev.index = kFirstInterfaceIndex + port.kernel_index * kMaxNetdevs + position;
    netdev.flags = IFF_BROADCAST | IFF_MULTICAST | (port.host.up != 0 ? IFF_UP : 0);
    netdev.mtu = port.infiniband() ? port.largest_mtu() : 1500;
    netdev.mac = {2, 0, 0, 0, 0, static_cast<uint8_t>(nic + 1)};
    netdev.qpn = netdev_qpn(nic) + position * kQpnsBetweenChildren;
    netdev.pkey = spec.pkey;
    for (const auto& address : spec.addresses.value_or(default_addresses(port, position))) {
        netdev.addresses.push(address);
    }
    return netdev;
}

}  // namespace

void register_kernel_devices(Port& port, const NicSpec& spec, std::string_view name,
                             uint32_t kernel_index) {
    const std::lock_guard lock(port.mutex);
    port.kernel_name = FixedText<kDeviceNameBytes>(name);
    port.kernel_index = kernel_index;
    port.netdevs = {};
    port.neighbours = {};
    for (const Neighbour& neighbour : spec.neighbours) port.neighbours.push(neighbour);
    for (size_t position = 0; position < spec.netdevs.size(); ++position) {
        port.netdevs.push(make_netdev(port, spec.netdevs[position], position));
        if (!port.infiniband()) continue;
        for (const IpAddress& address : {default_ipv4(position, 10), default_ipv6(position, 10)}) {
            port.neighbours.push({address, kRemoteQpn, kRemoteLid, gid_of_lid(kRemoteLid)});
        }
    }
    port.present = true;
}

}  // namespace strider::sim
