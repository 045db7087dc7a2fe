// SPDX-License-Identifier: BSD-3-Clause
// /dev/infiniband/rdma_cm, as far as IPoIB needs it: addresses, paths and multicast groups.
#pragma once

namespace strider::sim {

// Gives a descriptor, or a negative errno.
int open_connection_manager(int flags);

}  // namespace strider::sim
