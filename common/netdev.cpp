// SPDX-License-Identifier: BSD-3-Clause
#include "common/netdev.h"

#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>

#include "common/error.h"
#include "common/ipoib_address.h"
#include "common/netlink.h"

namespace strider {
namespace {

std::vector<uint8_t> bytes_of(const nlattr* attribute) {
    if (attribute == nullptr) return {};
    const auto* bytes = static_cast<const uint8_t*>(mnl_attr_get_payload(attribute));
    return {bytes, bytes + mnl_attr_get_payload_len(attribute)};
}

std::optional<IpAddress> ip_address_of(int family, const nlattr* attribute) {
    if (attribute == nullptr || (family != AF_INET && family != AF_INET6)) return std::nullopt;
    return IpAddress::of(family, mnl_attr_get_payload(attribute));
}

}  // namespace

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
        state.address = bytes_of(attribute(IFLA_ADDRESS));
        state.broadcast = bytes_of(attribute(IFLA_BROADCAST));
        state.mtu = number(IFLA_MTU, 0);
        // Kernels before 4.19 do not tell the bounds; these are mlx5's.
        state.mtu_bounds = {number(IFLA_MIN_MTU, 68), number(IFLA_MAX_MTU, 9978)};
        const unsigned flags = static_cast<ifinfomsg*>(mnl_nlmsg_get_payload(&reply))->ifi_flags;
        state.up = (flags & IFF_UP) != 0;
        state.running = (flags & IFF_RUNNING) != 0;
    });
    return state;
}

std::vector<InterfaceAddress> Netdev::ip_addresses() const {
    std::vector<InterfaceAddress> addresses;
    RouteRequest request(RTM_GETADDR, NLM_F_DUMP);
    request.header<ifaddrmsg>();
    request.send("list the addresses of " + name(), [&](const nlmsghdr& reply) {
        const auto& entry = *static_cast<const ifaddrmsg*>(mnl_nlmsg_get_payload(&reply));
        const auto field = [&](uint16_t type) {
            return ip_address_of(entry.ifa_family, find_attribute(reply, sizeof entry, type));
        };
        const auto own = field(IFA_LOCAL) ? field(IFA_LOCAL) : field(IFA_ADDRESS);
        if (entry.ifa_index != index_ || !own) return;
        addresses.push_back({*own, field(IFA_BROADCAST), (entry.ifa_flags & IFA_F_TENTATIVE) == 0});
    });
    return addresses;
}

Neighbour Netdev::neighbour(const IpAddress& peer) const {
    Neighbour found{};
    RouteRequest request(RTM_GETNEIGH, NLM_F_DUMP);
    request.header<ndmsg>().ndm_family = peer.family;
    request.send("list the neighbours of " + name(), [&](const nlmsghdr& reply) {
        const auto& entry = *static_cast<const ndmsg*>(mnl_nlmsg_get_payload(&reply));
        const auto field = [&](uint16_t type) { return find_attribute(reply, sizeof entry, type); };
        // Only an entry in a valid state has a hardware address.
        if (entry.ndm_ifindex == int(index_) &&
            ip_address_of(entry.ndm_family, field(NDA_DST)) == peer) {
            found = {bytes_of(field(NDA_LLADDR)), (entry.ndm_flags & NTF_ROUTER) != 0};
        }
    });
    return found;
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

std::vector<std::string> ipoib_children(const IpAddress& port_gid) {
    constexpr size_t kGuidBytes = 8;  // the end of both a GID and a hardware address
    std::vector<std::string> names;
    RouteRequest request(RTM_GETLINK, NLM_F_DUMP);
    request.header<ifinfomsg>();
    request.send("list the interfaces", [&](const nlmsghdr& reply) {
        const auto field = [&](uint16_t type) {
            return find_attribute(reply, sizeof(ifinfomsg), type);
        };
        const std::vector<uint8_t> address = bytes_of(field(IFLA_ADDRESS));
        if (field(IFLA_LINK) != nullptr && address.size() == HardwareAddress::kBytes &&
            std::equal(address.end() - kGuidBytes, address.end(),
                       port_gid.bytes.end() - kGuidBytes)) {
            names.emplace_back(mnl_attr_get_str(field(IFLA_IFNAME)));
        }
    });
    return names;
}

}  // namespace strider
