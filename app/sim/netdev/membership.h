// SPDX-License-Identifier: BSD-3-Clause
// The IP multicast groups that sockets join on a modelled netdev.
#pragma once

#include "app/sim/netdev/interface.h"

namespace strider::sim {

struct MembershipChange {
    Interface interface;
    IpAddress group;
    bool join;
};

// Nothing for any other socket option, or for an interface of the real kernel.
std::optional<MembershipChange> parse_membership_change(int level, int name,
                                                        std::span<const uint8_t> value);

// Gives 0 or a negative errno. The socket leaves its groups when it is closed.
int apply_membership_change(int socket, const MembershipChange& change);

}  // namespace strider::sim
