// SPDX-License-Identifier: BSD-3-Clause
// RDMA netlink: the list of devices, their ports and their nodes. The real kernel is never asked.
#pragma once

#include <sys/sysmacros.h>

#include "app/sim/netdev/netlink_message.h"

namespace strider::sim {

inline dev_t connection_manager_node() {
    return makedev(10, 58);
}

NetlinkAnswer answer_rdma_request(const NetlinkRequest& request);

}  // namespace strider::sim
