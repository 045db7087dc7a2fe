// SPDX-License-Identifier: BSD-3-Clause
// The devarg ib_pin: peers and groups about which the kernel is not asked. Plain data.
#pragma once

#include "common/ipoib_address.h"

namespace strider {

struct Pin {
    IpAddress address;
    Peer target;  // a group has kMulticastQpn and its multicast LID
};

struct Pins {
    std::array<Pin, 32> entries;
    uint32_t count;

    // One of "IP@MAC" and "GROUP@LID", or several in brackets. Throws an Error.
    static Pins parse(std::string text);

    const Pin* begin() const { return entries.data(); }
    const Pin* end() const { return entries.data() + count; }
    const Pin* find(const IpAddress& address) const {
        const Pin* found =
            std::find_if(begin(), end(), [&](const Pin& pin) { return pin.address == address; });
        return found != end() ? found : nullptr;
    }
};

}  // namespace strider
