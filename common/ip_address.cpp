// SPDX-License-Identifier: BSD-3-Clause
#include "common/ip_address.h"

#include <arpa/inet.h>

#include <cerrno>

#include "common/error.h"

namespace strider {

IpAddress IpAddress::parse(const std::string& text) {
    IpAddress address{text.find(':') == std::string::npos ? AF_INET : AF_INET6, {}};
    if (inet_pton(address.family, text.c_str(), address.bytes.data()) != 1) {
        fail(EINVAL, "\"%s\" is not an IPv4 or IPv6 address", text.c_str());
    }
    return address;
}

std::string IpAddress::text() const {
    std::array<char, INET6_ADDRSTRLEN> buffer{};
    inet_ntop(family, bytes.data(), buffer.data(), buffer.size());
    return buffer.data();
}

sockaddr_storage IpAddress::socket_address(unsigned interface) const {
    sockaddr_storage storage{};
    if (family == AF_INET) {
        sockaddr_in address{.sin_family = AF_INET};
        std::memcpy(&address.sin_addr, bytes.data(), size());
        std::memcpy(&storage, &address, sizeof address);
    } else {
        sockaddr_in6 address{.sin6_family = AF_INET6};
        std::memcpy(&address.sin6_addr, bytes.data(), size());
        if (IN6_IS_ADDR_LINKLOCAL(&address.sin6_addr)) address.sin6_scope_id = interface;
        std::memcpy(&storage, &address, sizeof address);
    }
    return storage;
}

}  // namespace strider
