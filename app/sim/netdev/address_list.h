// SPDX-License-Identifier: BSD-3-Clause
// The modelled netdevs in the list of getifaddrs, which libc reads without any interposed call.
#pragma once

#include <ifaddrs.h>

namespace strider::sim {

// `list` is libc's, and is never empty, since every network namespace has a loopback device.
void append_modelled_addresses(ifaddrs* list);
void release_modelled_addresses(const ifaddrs* list);

}  // namespace strider::sim
