// SPDX-License-Identifier: BSD-3-Clause
#include "common/netdev.h"

#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <cerrno>

#include "common/error.h"
#include "common/netlink.h"

namespace strider {

Netdev::Netdev(const std::string& name) : Netdev(if_nametoindex(name.c_str())) {
    if (index_ == 0) fail_to("find the interface " + name, errno);
}

Netdev::Netdev(unsigned index)
    : index_(index), socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    if (!socket_) fail_to("open a socket", errno);
}

std::string Netdev::name() const {
    std::array<char, IF_NAMESIZE> text{};
    if (if_indextoname(index_, text.data()) == nullptr) {
        fail(ENODEV, "the port's interface (index %u) is gone from this network namespace", index_);
    }
    return text.data();
}

NetdevState Netdev::state() const {
    NetdevState state{};
    RouteRequest request(RTM_GETLINK, 0);
    request.header<ifinfomsg>().ifi_index = int(index_);
    request.send("read the state of " + name(), [&](const nlmsghdr& reply) {
        const auto attribute = [&](uint16_t type) {
            return find_attribute(reply, sizeof(ifinfomsg), type);
        };
        const auto number = [&](uint16_t type, uint32_t otherwise) {
            return attribute(type) != nullptr ? mnl_attr_get_u32(attribute(type)) : otherwise;
        };
        if (const nlattr* address = attribute(IFLA_ADDRESS)) {
            const auto* bytes = static_cast<const uint8_t*>(mnl_attr_get_payload(address));
            state.address.assign(bytes, bytes + mnl_attr_get_payload_len(address));
        }
        state.mtu = number(IFLA_MTU, 0);
        // Kernels before 4.19 do not tell the bounds; these are mlx5's.
        state.mtu_bounds = {number(IFLA_MIN_MTU, 68), number(IFLA_MAX_MTU, 9978)};
        const unsigned flags = static_cast<ifinfomsg*>(mnl_nlmsg_get_payload(&reply))->ifi_flags;
        state.up = (flags & IFF_UP) != 0;
        state.running = (flags & IFF_RUNNING) != 0;
    });
    return state;
}

void Netdev::set_mtu(uint32_t mtu) const {
    ifreq request{};
    request.ifr_mtu = int(mtu);
    control(SIOCSIFMTU, request, format("set the MTU to %u", mtu));
}

void Netdev::set_up(bool up) const {
    ifreq request{};
    control(SIOCGIFFLAGS, request, "read the flags");
    request.ifr_flags = short(up ? request.ifr_flags | IFF_UP : request.ifr_flags & ~IFF_UP);
    control(SIOCSIFFLAGS, request, up ? "bring the link up" : "take the link down");
}

void Netdev::ethtool(void* request, const char* action) const {
    ifreq wrapper{};
    wrapper.ifr_data = static_cast<char*>(request);
    control(SIOCETHTOOL, wrapper, action);
}

void Netdev::control(unsigned long command, ifreq& request, const std::string& action) const {
    const std::string current = name();
    current.copy(request.ifr_name, IFNAMSIZ - 1);
    if (ioctl(socket_.get(), command, &request) != 0) {
        const int error = errno;
        fail_to(action + " on " + current, error);
    }
}

}  // namespace strider
