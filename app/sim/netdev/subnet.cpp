// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/netdev/subnet.h"

#include <bit>

#include "app/sim/preload/process.h"

namespace strider::sim {

std::optional<Interface> route_to(const IpAddress& source, const IpAddress& destination) {
    for (const Interface& interface : all_interfaces()) {
        for (const InterfaceAddress& own : interface.netdev.addresses) {
            const bool chosen = source.is_any() ? own.contains(destination) : own.address == source;
            if (chosen && interface.port.infiniband()) return interface;
        }
    }
    return std::nullopt;
}

std::optional<Neighbour> resolve_neighbour(const Interface& interface, const IpAddress& address) {
    const auto& [port, netdev] = interface;
    const std::lock_guard lock(port.mutex);
    if (!interface.running()) return std::nullopt;
    for (const InterfaceAddress& own : netdev.addresses) {
        if (own.address == address) return Neighbour{address, netdev.qpn, port.lid, port.gid()};
    }
    for (const Neighbour& host : model_state().neighbours(port, netdev)) {
        if (host.address != address) continue;
        if (!netdev.resolved.contains(address)) netdev.resolved.push(address);
        return host;
    }
    return std::nullopt;
}

std::optional<ibv_path_record> path_to(const Interface& interface, const Neighbour& neighbour) {
    constexpr uint8_t kExactly = 2 << 6;  // the selector before an MTU, a rate or a lifetime
    constexpr uint8_t kReversible = 0x80;
    const Port& port = interface.port;
    if (!interface.running()) return std::nullopt;
    ibv_path_record path{};
    path.dgid = std::bit_cast<ibv_gid>(neighbour.gid);
    path.sgid = std::bit_cast<ibv_gid>(port.gid());
    path.dlid = htobe16(neighbour.lid);
    path.slid = htobe16(port.lid);
    path.reversible_numpath = kReversible | 1;
    path.pkey = htobe16(interface.netdev.pkey);
    path.qosclass_sl = htobe16(port.host.path_sl);
    path.mtu = kExactly | (IBV_MTU_256 + std::countr_zero(uint64_t(port.host.ib_mtu) / 256));
    path.rate = kExactly | IBV_RATE_100_GBPS;
    path.packetlifetime = kExactly | 18;
    return path;
}

ib_uverbs_ah_attr group_attributes(const Port& port, const Gid& group) {
    ib_uverbs_ah_attr attributes{};
    std::copy(group.begin(), group.end(), attributes.grh.dgid);
    attributes.dlid = group_lid(group);
    attributes.sl = port.host.group_sl;
    attributes.static_rate = port.host.group_rate;
    attributes.is_global = 1;
    attributes.port_num = 1;
    return attributes;
}

}  // namespace strider::sim
