// SPDX-License-Identifier: BSD-3-Clause
// InfiniBand packets as the tests see them, with no help from the driver or the model.
#pragma once

#include <ostream>

#include "test/ethdev/harness.h"

namespace strider::test {

// What the model's first InfiniBand NIC starts with.
constexpr Mac kOwnMac{2, 0, 0, 0x48, 0, 1};
constexpr Mac kRemoteMac{2, 0, 0x05, 0x50, 0, 7};
constexpr const char* kBroadcastGid = "ff12:401b:ffff::ffff:ffff";

// An unreliable datagram. By default it goes from the NIC to the remote host.
struct Datagram {
    Frame payload;  // from the IPoIB header on
    uint16_t to_lid = 7;
    uint32_t to_qpn = 0x550;
    uint16_t from_lid = 1;
    uint32_t from_qpn = 0x48;
    uint32_t qkey = 0x0b1b;
    uint16_t pkey = 0xffff;
    uint8_t level = 0;
    std::string to_gid;  // empty without a GRH

    bool operator==(const Datagram&) const = default;
    friend std::ostream& operator<<(std::ostream& out, const Datagram& datagram);
};
using Datagrams = std::vector<Datagram>;

// What stands for an Ethernet frame on the wire.
Frame ipoib_payload(const Frame& frame);
Datagrams to_remote(const Frames& frames);
Datagram from_remote(const Frame& frame);
Datagram from_remote(const Frame& frame, const std::string& group);

Frame outbound_frame(FrameSpec spec = {});
Frame inbound_frame(FrameSpec spec = {});
Frame address_bytes(const std::string& ip);

void arrive(const TestPort& port, const Datagrams& datagrams);
Datagrams take_datagrams(TestPort& port);

// Sends the frame until it gets through, as it will once its address is known.
Datagram send_when_resolved(TestPort& port, const Frame& frame);

class Ipoib : public PortTest {
protected:
    // librdmacm never closes the context that it opens.
    uint64_t objects_kept_by_libraries() const override { return 1; }

    TestPort& probe_ib(const std::string& devargs = "", const std::string& spec = "") {
        return probe(devargs, "link=ib" + (spec.empty() ? "" : "," + spec));
    }
    TestPort& start_ib(const std::string& devargs = "", const std::string& spec = "") {
        TestPort& port = probe_ib(devargs, spec);
        port.start();
        return port;
    }
};

}  // namespace strider::test
