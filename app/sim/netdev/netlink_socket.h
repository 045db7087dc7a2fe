// SPDX-License-Identifier: BSD-3-Clause
// A netlink socket on which the model answers some requests, and the real kernel the rest.
#pragma once

#include <sys/socket.h>

#include <map>
#include <mutex>

#include "app/sim/netdev/netlink_message.h"
#include "app/sim/preload/descriptor.h"

namespace strider::sim {

// Underneath is always a real NETLINK_ROUTE socket. For each datagram of the model's, the kernel is
// asked to acknowledge a no-op, and receive() swaps the one for the other. So the socket blocks,
// polls and keeps its order as usual.
class NetlinkSocket final : public Descriptor {
public:
    NetlinkSocket(int fd, int protocol) : fd_(fd), protocol_(protocol) {}

    // Both give the system call's result, or a negative errno.
    ssize_t send(std::span<const uint8_t> requests);
    ssize_t receive(msghdr& message, int flags);

    // Delivers the message if the socket has subscribed to this rtnetlink group.
    void notify(uint32_t group_bit, NetlinkMessage message);

private:
    ssize_t answer(const nlmsghdr& request);
    void enqueue(std::vector<uint8_t> datagram);

    int fd_;
    int protocol_;
    std::mutex mutex_;
    uint32_t last_ticket_ = 0;
    std::map<uint32_t, std::vector<uint8_t>> datagrams_;
};

}  // namespace strider::sim
