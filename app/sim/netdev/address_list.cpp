// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/netdev/address_list.h"

#include <linux/if_packet.h>

#include <list>
#include <map>

#include "app/sim/netdev/interface.h"

namespace strider::sim {
namespace {

struct ListedAddress {
    ifaddrs entry{};
    FixedText<IFNAMSIZ> name;
    sockaddr_storage address{}, netmask{}, broadcast{};
};

struct AddressLists {
    std::mutex mutex;
    std::map<const ifaddrs*, std::list<ListedAddress>> by_head;
};

AddressLists& address_lists() {
    static auto* const lists = new AddressLists;
    return *lists;
}

sockaddr* store(sockaddr_storage& storage, const IpAddress& address, unsigned index) {
    const sockaddr_in6 socket_address = address.socket_address(index);
    std::memcpy(&storage, &socket_address, sizeof socket_address);
    return reinterpret_cast<sockaddr*>(&storage);
}

// As in libc, an IPoIB address runs on past the eight bytes that sockaddr_ll declares.
sockaddr* store(sockaddr_storage& storage, std::span<const uint8_t> address,
                const Interface& interface) {
    const sockaddr_ll link{.sll_family = AF_PACKET,
                           .sll_ifindex = static_cast<int>(interface.netdev.index),
                           .sll_hatype = interface.port.hardware_type(),
                           .sll_halen = static_cast<uint8_t>(address.size())};
    std::memcpy(&storage, &link, sizeof link);
    std::copy(address.begin(), address.end(),
              reinterpret_cast<uint8_t*>(&storage) + offsetof(sockaddr_ll, sll_addr));
    return reinterpret_cast<sockaddr*>(&storage);
}

void list_interface(const Interface& interface, std::list<ListedAddress>& listed) {
    const auto add = [&]() -> ListedAddress& {
        ListedAddress& item = listed.emplace_back();
        item.name = interface.netdev.name;
        item.entry.ifa_name = const_cast<char*>(item.name.c_str());
        item.entry.ifa_flags = interface.flags();
        return item;
    };
    const auto& [port, netdev] = interface;
    ListedAddress& link = add();
    link.entry.ifa_addr = store(link.address, port.hardware_address(netdev), interface);
    link.entry.ifa_broadaddr = store(link.broadcast, port.broadcast_address(netdev), interface);
    for (const InterfaceAddress& own : netdev.addresses) {
        ListedAddress& item = add();
        item.entry.ifa_addr = store(item.address, own.address, netdev.index);
        item.entry.ifa_netmask = store(item.netmask, own.netmask(), 0);
        if (own.address.family == AF_INET) {
            item.entry.ifa_broadaddr = store(item.broadcast, own.broadcast(), 0);
        }
    }
}

}  // namespace

void append_modelled_addresses(ifaddrs* list) {
    std::list<ListedAddress> listed;
    for (const Interface& interface : all_interfaces()) list_interface(interface, listed);
    if (list == nullptr || listed.empty()) return;
    ifaddrs* last = list;
    while (last->ifa_next != nullptr) last = last->ifa_next;
    for (ListedAddress& item : listed) last = last->ifa_next = &item.entry;
    const std::lock_guard lock(address_lists().mutex);
    address_lists().by_head[list] = std::move(listed);
}

void release_modelled_addresses(const ifaddrs* list) {
    const std::lock_guard lock(address_lists().mutex);
    address_lists().by_head.erase(list);
}

}  // namespace strider::sim
