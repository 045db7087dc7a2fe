// SPDX-License-Identifier: BSD-3-Clause
// What the kernel's ARP and the subnet administrator answer about an InfiniBand subnet.
#pragma once

#include <infiniband/sa.h>
#include <rdma/ib_user_verbs.h>

#include "app/sim/netdev/interface.h"

namespace strider::sim {

// The IPoIB netdev that has this source address or, for none, the destination in its subnet.
std::optional<Interface> route_to(const IpAddress& source, const IpAddress& destination);

// Asks who has the address, and enters the answer in the netdev's neighbour table.
std::optional<Neighbour> resolve_neighbour(const Interface& interface, const IpAddress& address);

// Nothing while the link is down.
std::optional<ibv_path_record> path_to(const Interface& interface, const Neighbour& neighbour);

ib_uverbs_ah_attr group_attributes(const Port& port, const Gid& group);

}  // namespace strider::sim
