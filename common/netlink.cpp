// SPDX-License-Identifier: BSD-3-Clause
#include "common/netlink.h"

#include <cerrno>
#include <memory>
#include <vector>

#include "common/error.h"

namespace strider {

RouteRequest::RouteRequest(uint16_t type, uint16_t flags) {
    nlmsghdr* request = mnl_nlmsg_put_header(buffer_.data());
    request->nlmsg_type = type;
    request->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    request->nlmsg_seq = 1;
}

void RouteRequest::attribute(uint16_t type, std::span<const uint8_t> value) {
    if (!mnl_attr_put_check(message(), buffer_.size(), type, value.size(), value.data())) {
        fail(EMSGSIZE, "netlink attribute %u does not fit its request", type);
    }
}

void RouteRequest::send(const std::string& action,
                        const std::function<void(const nlmsghdr&)>& on_reply) {
    const std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket(
        mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC), mnl_socket_close);
    if (!socket || mnl_socket_sendto(socket.get(), message(), message()->nlmsg_len) < 0) {
        fail_to(action, errno);
    }
    constexpr size_t kLongestReply = 32768;
    std::vector<char> reply(kLongestReply);
    while (true) {
        int left = int(mnl_socket_recvfrom(socket.get(), reply.data(), reply.size()));
        if (left < 0 && errno != EINTR) fail_to(action, errno);
        for (const auto* part = reinterpret_cast<const nlmsghdr*>(reply.data());
             mnl_nlmsg_ok(part, left); part = mnl_nlmsg_next(part, &left)) {
            if (part->nlmsg_type == NLMSG_DONE) return;
            if (part->nlmsg_type == NLMSG_ERROR) {
                const int error = static_cast<const nlmsgerr*>(mnl_nlmsg_get_payload(part))->error;
                if (error != 0) fail_to(action, -error);
                return;
            }
            if (on_reply) on_reply(*part);
        }
    }
}

const nlattr* find_attribute(const nlmsghdr& message, size_t header_size, uint16_t type) {
    const auto* end = static_cast<const char*>(mnl_nlmsg_get_payload_tail(&message));
    const auto* item = static_cast<nlattr*>(mnl_nlmsg_get_payload_offset(&message, header_size));
    for (; mnl_attr_ok(item, int(end - reinterpret_cast<const char*>(item)));
         item = mnl_attr_next(item)) {
        if (mnl_attr_get_type(item) == type) return item;
    }
    return nullptr;
}

}  // namespace strider
