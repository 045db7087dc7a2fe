// SPDX-License-Identifier: BSD-3-Clause
// IP addresses, and how IPoIB maps them to InfiniBand's (RFC 4391).
#pragma once

#include <netinet/in.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "app/sim/device/host.h"

namespace strider::sim {

struct IpAddress {
    sa_family_t family = AF_UNSPEC;
    std::array<uint8_t, 16> storage{};

    static IpAddress of(sa_family_t family, const void* bytes);
    // AF_UNSPEC if it is neither IPv4 nor IPv6.
    static IpAddress of(const sockaddr& address);
    static std::optional<IpAddress> parse(const std::string& text);

    [[nodiscard]] std::span<const uint8_t> bytes() const {
        return {storage.data(), family == AF_INET ? sizeof(in_addr) : sizeof(in6_addr)};
    }
    // An IPv4 address gives a sockaddr_in, in the first bytes.
    [[nodiscard]] sockaddr_in6 socket_address(unsigned interface = 0) const;
    [[nodiscard]] bool is_any() const { return storage == decltype(storage){}; }
    [[nodiscard]] bool is_multicast() const;
    [[nodiscard]] bool is_link_local() const;
    bool operator==(const IpAddress&) const = default;
};

struct InterfaceAddress {
    IpAddress address;
    unsigned prefix = 0;

    [[nodiscard]] IpAddress netmask() const;
    [[nodiscard]] IpAddress broadcast() const;
    [[nodiscard]] bool contains(const IpAddress& other) const;
};

using IpoibAddress = std::array<uint8_t, 20>;

IpoibAddress ipoib_address(uint32_t qpn, const Gid& gid);
Gid link_local_gid(uint64_t guid);
// Hosts that are not modelled number their GUIDs by LID, as modelled ones do.
Gid gid_of_lid(uint16_t lid);
Gid broadcast_gid(uint16_t pkey);
Gid group_gid(const IpAddress& group, uint16_t pkey);
// The LID that the subnet manager gives a multicast group.
uint16_t group_lid(const Gid& group);

}  // namespace strider::sim
