// SPDX-License-Identifier: BSD-3-Clause
// One rtnetlink exchange with the kernel.
#pragma once

#include <libmnl/libmnl.h>

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace strider {

class RouteRequest {
public:
    RouteRequest(uint16_t type, uint16_t flags);

    // The family's own header, zeroed, such as ifinfomsg. Call it once, before any attribute.
    template <class Header>
    Header& header() {
        return *static_cast<Header*>(mnl_nlmsg_put_extra_header(message(), sizeof(Header)));
    }
    void attribute(uint16_t type, std::span<const uint8_t> value);

    // Calls on_reply for each message of the answer. Throws "cannot ACTION: ...".
    void send(const std::string& action, const std::function<void(const nlmsghdr&)>& on_reply = {});

private:
    nlmsghdr* message() { return reinterpret_cast<nlmsghdr*>(buffer_.data()); }

    alignas(nlmsghdr) std::array<char, 256> buffer_{};
};

// The attribute of this type, among those after a family header of that size, or null.
const nlattr* find_attribute(const nlmsghdr& message, size_t header_size, uint16_t type);

}  // namespace strider
