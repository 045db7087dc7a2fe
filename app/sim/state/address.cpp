// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/state/address.h"

#include <arpa/inet.h>
#include <endian.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "app/sim/device/infiniband.h"
#include "app/sim/device/settings.h"

namespace strider::sim {

IpAddress IpAddress::of(sa_family_t family, const void* bytes) {
    IpAddress address{family};
    std::memcpy(address.storage.data(), bytes, address.bytes().size());
    return address;
}

IpAddress IpAddress::of(const sockaddr& address) {
    switch (address.sa_family) {
        case AF_INET: return of(AF_INET, &reinterpret_cast<const sockaddr_in&>(address).sin_addr);
        case AF_INET6:
            return of(AF_INET6, &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
        default: return {};
    }
}

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
    for (const sa_family_t family : {AF_INET, AF_INET6}) {
        IpAddress address{family};
        if (inet_pton(family, text.c_str(), address.storage.data()) == 1) return address;
    }
    return std::nullopt;
}

sockaddr_in6 IpAddress::socket_address(unsigned interface) const {
    sockaddr_in6 result{};
    result.sin6_family = family;
    const size_t offset =
        family == AF_INET ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr);
    std::copy(bytes().begin(), bytes().end(), reinterpret_cast<uint8_t*>(&result) + offset);
    if (is_link_local()) result.sin6_scope_id = interface;
    return result;
}

bool IpAddress::is_multicast() const {
    return family == AF_INET ? storage[0] >> 4 == 0xe : storage[0] == 0xff;
}

bool IpAddress::is_link_local() const {
    return family == AF_INET6 && storage[0] == 0xfe && (storage[1] & 0xc0) == 0x80;
}

IpAddress InterfaceAddress::netmask() const {
    IpAddress mask{address.family};
    for (unsigned bit = 0; bit < prefix; ++bit) mask.storage.at(bit / 8) |= 0x80 >> bit % 8;
    return mask;
}

IpAddress InterfaceAddress::broadcast() const {
    IpAddress last = address;
    const IpAddress mask = netmask();
    for (size_t i = 0; i < last.bytes().size(); ++i) last.storage[i] |= ~mask.storage[i];
    return last;
}

bool InterfaceAddress::contains(const IpAddress& other) const {
    const IpAddress mask = netmask();
    for (size_t i = 0; i < mask.storage.size(); ++i) {
        if (((address.storage[i] ^ other.storage[i]) & mask.storage[i]) != 0) return false;
    }
    return other.family == address.family;
}

IpoibAddress ipoib_address(uint32_t qpn, const Gid& gid) {
    IpoibAddress address{};
    const uint32_t flags_and_qpn = htobe32(qpn);
    std::memcpy(address.data(), &flags_and_qpn, sizeof flags_and_qpn);
    std::copy(gid.begin(), gid.end(), address.begin() + sizeof flags_and_qpn);
    return address;
}

Gid link_local_gid(uint64_t guid) {
    Gid gid{0xfe, 0x80};
    const uint64_t wire = htobe64(guid);
    std::memcpy(&gid[8], &wire, sizeof wire);
    return gid;
}

Gid gid_of_lid(uint16_t lid) {
    return link_local_gid(node_guid({.index = lid - 1U}));
}

Gid broadcast_gid(uint16_t pkey) {
    Gid gid{
        0xff, 0x12, 0x40, 0x1b, static_cast<uint8_t>(pkey >> 8 | 0x80), static_cast<uint8_t>(pkey)};
    std::fill(gid.begin() + 12, gid.end(), 0xff);
    return gid;
}

Gid group_gid(const IpAddress& group, uint16_t pkey) {
    Gid gid = broadcast_gid(pkey);
    if (group.family == AF_INET) {
        std::copy_n(group.storage.begin(), sizeof(in_addr), gid.begin() + 12);
        gid[12] &= 0x0f;
    } else {
        gid[2] = 0x60;
        std::copy(group.storage.begin() + 6, group.storage.end(), gid.begin() + 6);
    }
    return gid;
}

uint16_t group_lid(const Gid& group) {
    if (group == broadcast_gid(0xffff)) return kFirstMulticastLid;
    constexpr unsigned kOtherGroupLids = 0xfffe - kFirstMulticastLid;
    const unsigned hash = std::accumulate(
        group.begin(), group.end(), 0U, [](unsigned sum, uint8_t byte) { return sum * 31 + byte; });
    return kFirstMulticastLid + 1 + hash % kOtherGroupLids;
}

}  // namespace strider::sim
