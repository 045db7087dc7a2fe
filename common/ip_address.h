// SPDX-License-Identifier: BSD-3-Clause
// An IPv4 or IPv6 address. Plain data.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

namespace strider {

struct IpAddress {
    int family;                     // AF_INET or AF_INET6
    std::array<uint8_t, 16> bytes;  // in network order; IPv4 leaves the last twelve zero

    static IpAddress of(int family, const void* bytes) {
        IpAddress address{family, {}};
        std::memcpy(address.bytes.data(), bytes, address.size());
        return address;
    }
    // Throws an Error.
    static IpAddress parse(const std::string& text);

    size_t size() const { return family == AF_INET ? 4 : 16; }
    bool is_multicast() const { return family == AF_INET ? bytes[0] >> 4 == 14 : bytes[0] == 0xff; }
    std::string text() const;
    // `interface` is the scope of a link-local address.
    sockaddr_storage socket_address(unsigned interface) const;

    auto operator<=>(const IpAddress&) const = default;
};

constexpr IpAddress kIpv4Broadcast{AF_INET, {0xff, 0xff, 0xff, 0xff}};

}  // namespace strider
