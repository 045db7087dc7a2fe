// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/netdev/ioctls.h"

#include <linux/sockios.h>

namespace strider::sim {
namespace {

// As in the kernel, an IPoIB address is cut to the 14 bytes of a sockaddr.
int get_hardware_address(const Interface& interface, sockaddr& out) {
    const std::vector<uint8_t> address = interface.port.hardware_address(interface.netdev);
    out = {interface.port.hardware_type(), {}};
    std::copy_n(address.begin(), std::min(address.size(), sizeof out.sa_data), out.sa_data);
    return 0;
}

int get_ipv4(const Interface& interface, unsigned long request, sockaddr& out) {
    for (const InterfaceAddress& own : interface.netdev.addresses) {
        if (own.address.family != AF_INET) continue;
        const IpAddress address = request == SIOCGIFADDR      ? own.address
                                  : request == SIOCGIFNETMASK ? own.netmask()
                                                              : own.broadcast();
        const sockaddr_in6 socket_address = address.socket_address();
        std::memcpy(&out, &socket_address, sizeof out);
        return 0;
    }
    return -EADDRNOTAVAIL;
}

int answer_ioctl(const Interface& interface, unsigned long request, ifreq& data) {
    const std::span mac(reinterpret_cast<const uint8_t*>(data.ifr_hwaddr.sa_data),
                        sizeof(MacAddress));
    switch (request) {
        case SIOCGIFINDEX: data.ifr_ifindex = static_cast<int>(interface.netdev.index); return 0;
        case SIOCGIFFLAGS: data.ifr_flags = static_cast<short>(interface.flags()); return 0;
        case SIOCGIFMTU: data.ifr_mtu = static_cast<int>(interface.netdev.mtu); return 0;
        case SIOCGIFTXQLEN: data.ifr_qlen = 1000; return 0;
        case SIOCGIFHWADDR: return get_hardware_address(interface, data.ifr_hwaddr);
        case SIOCGIFADDR:
        case SIOCGIFNETMASK:
        case SIOCGIFBRDADDR: return get_ipv4(interface, request, data.ifr_addr);
        case SIOCSIFFLAGS: return interface.set_flags(static_cast<uint16_t>(data.ifr_flags), ~0U);
        case SIOCSIFMTU: return interface.set_mtu(data.ifr_mtu);
        case SIOCSIFHWADDR: return interface.set_mac(mac);
        case SIOCADDMULTI:
        case SIOCDELMULTI: return interface.set_extra_mac(mac, request == SIOCADDMULTI);
        case SIOCETHTOOL: return ethtool_ioctl(interface, data.ifr_data);
        default: return -EOPNOTSUPP;
    }
}

}  // namespace

std::optional<int> netdev_ioctl(unsigned long request, void* argument) {
    const bool takes_ifreq =
        request >= SIOCGIFNAME && request <= SIOCETHTOOL && request != SIOCGIFCONF;
    if (!takes_ifreq || argument == nullptr) return std::nullopt;
    auto& data = *static_cast<ifreq*>(argument);
    if (request == SIOCGIFNAME) {
        const auto interface = find_interface(static_cast<unsigned>(data.ifr_ifindex));
        if (!interface) return std::nullopt;
        std::memcpy(data.ifr_name, interface->netdev.name.c_str(), IFNAMSIZ);
        return 0;
    }
    const auto interface = find_interface({data.ifr_name, strnlen(data.ifr_name, IFNAMSIZ)});
    if (!interface) return std::nullopt;
    return answer_ioctl(*interface, request, data);
}

}  // namespace strider::sim
