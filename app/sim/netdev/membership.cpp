// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/netdev/membership.h"

#include "app/sim/preload/descriptor.h"

namespace strider::sim {
namespace {

class JoinedSocket final : public Descriptor {
public:
    ~JoinedSocket() override {
        for (const auto& [index, group] : joined_) leave_on_netdev(index, group);
    }

    int join(const Interface& interface, const IpAddress& group) {
        constexpr ptrdiff_t kIgmpMaxMemberships = 20;  // the default of that sysctl
        const Joined entry{interface.netdev.index, group};
        if (!group.is_multicast()) return -EINVAL;
        if (std::find(joined_.begin(), joined_.end(), entry) != joined_.end()) return -EADDRINUSE;
        if (group.family == AF_INET && std::ssize(joined_) >= kIgmpMaxMemberships) return -ENOBUFS;
        const std::lock_guard lock(interface.port.mutex);
        if (!interface.netdev.groups.push(group)) return -ENOBUFS;
        joined_.push_back(entry);
        return 0;
    }

    int leave(const Interface& interface, const IpAddress& group) {
        if (std::erase(joined_, Joined{interface.netdev.index, group}) == 0) return -EADDRNOTAVAIL;
        leave_on_netdev(interface.netdev.index, group);
        return 0;
    }

private:
    using Joined = std::pair<unsigned, IpAddress>;

    static void leave_on_netdev(unsigned index, const IpAddress& group) {
        const auto interface = find_interface(index);
        if (!interface) return;
        const std::lock_guard lock(interface->port.mutex);
        interface->netdev.groups.remove(group);
    }

    std::vector<Joined> joined_;
};

// What a short option leaves out is zero, which makes an ip_mreq into an ip_mreqn.
template <class Option>
Option read_option(std::span<const uint8_t> value) {
    Option option{};
    std::copy_n(value.begin(), std::min(sizeof option, value.size()),
                reinterpret_cast<uint8_t*>(&option));
    return option;
}

std::optional<MembershipChange> change_on(const std::optional<Interface>& interface,
                                          const IpAddress& group, bool join) {
    if (!interface) return std::nullopt;
    return MembershipChange{*interface, group, join};
}

}  // namespace

std::optional<MembershipChange> parse_membership_change(int level, int name,
                                                        std::span<const uint8_t> value) {
    if (value.data() == nullptr || (level != IPPROTO_IP && level != IPPROTO_IPV6)) return {};
    if (name == MCAST_JOIN_GROUP || name == MCAST_LEAVE_GROUP) {
        const auto option = read_option<group_req>(value);
        return change_on(find_interface(option.gr_interface),
                         IpAddress::of(reinterpret_cast<const sockaddr&>(option.gr_group)),
                         name == MCAST_JOIN_GROUP);
    }
    if (level == IPPROTO_IP && (name == IP_ADD_MEMBERSHIP || name == IP_DROP_MEMBERSHIP)) {
        const auto option = read_option<ip_mreqn>(value);
        return change_on(option.imr_ifindex != 0
                             ? find_interface(static_cast<unsigned>(option.imr_ifindex))
                             : find_interface(IpAddress::of(AF_INET, &option.imr_address)),
                         IpAddress::of(AF_INET, &option.imr_multiaddr), name == IP_ADD_MEMBERSHIP);
    }
    if (level == IPPROTO_IPV6 && (name == IPV6_JOIN_GROUP || name == IPV6_LEAVE_GROUP)) {
        const auto option = read_option<ipv6_mreq>(value);
        return change_on(find_interface(option.ipv6mr_interface),
                         IpAddress::of(AF_INET6, &option.ipv6mr_multiaddr),
                         name == IPV6_JOIN_GROUP);
    }
    return {};
}

int apply_membership_change(int socket, const MembershipChange& change) {
    auto joined = tracked<JoinedSocket>(socket);
    if (!joined) {
        joined = std::make_shared<JoinedSocket>();
        track_descriptor(socket, joined);
    }
    return change.join ? joined->join(change.interface, change.group)
                       : joined->leave(change.interface, change.group);
}

}  // namespace strider::sim
