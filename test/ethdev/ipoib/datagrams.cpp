// SPDX-License-Identifier: BSD-3-Clause
#include "test/ethdev/ipoib/datagrams.h"

#include <arpa/inet.h>
#include <fmt/core.h>

namespace strider::test {
namespace {

constexpr size_t kLrh = 8, kGrh = 40, kBthAndDeth = 20, kIcrc = 4, kVcrc = 2;

void put(Frame& packet, uint64_t value, int bytes) {
    while (bytes-- != 0) packet.push_back(value >> 8 * bytes);
}

void put(Frame& packet, const Frame& bytes) {
    packet.insert(packet.end(), bytes.begin(), bytes.end());
}

Frame encode(const Datagram& datagram) {
    const bool global = !datagram.to_gid.empty();
    const size_t padding = -datagram.payload.size() % 4;
    const size_t transport = kBthAndDeth + datagram.payload.size() + padding + kIcrc;
    Frame packet;
    put(packet, datagram.level << 4 | (global ? 3 : 2), 2);
    put(packet, datagram.to_lid, 2);
    put(packet, (kLrh + (global ? kGrh : 0) + transport) / 4, 2);
    put(packet, datagram.from_lid, 2);
    if (global) {
        put(packet, 6ULL << 60 | transport << 16 | 0x1b00, 8);
        put(packet, address_bytes("fe80::7"));
        put(packet, address_bytes(datagram.to_gid));
    }
    put(packet, 0x6400 | padding << 4, 2);
    put(packet, datagram.pkey, 2);
    put(packet, uint64_t{datagram.to_qpn} << 32, 8);
    put(packet, uint64_t{datagram.qkey} << 32 | datagram.from_qpn, 8);
    put(packet, datagram.payload);
    packet.resize(packet.size() + padding + kIcrc + kVcrc);
    return packet;
}

Datagram decode(const Frame& packet) {
    const auto number = [&](size_t at, size_t bytes) {
        uint32_t value = 0;
        for (size_t i = 0; i < bytes; ++i) value = value << 8 | packet.at(at + i);
        return value;
    };
    const bool global = (packet.at(1) & 3) == 3;
    const size_t bth = kLrh + (global ? kGrh : 0);
    std::array<char, INET6_ADDRSTRLEN> gid{};
    if (global) inet_ntop(AF_INET6, &packet.at(bth - 16), gid.data(), gid.size());
    const size_t trailer = (packet.at(bth + 1) >> 4 & 3) + kIcrc + kVcrc;
    return {.payload = {packet.begin() + bth + kBthAndDeth, packet.end() - trailer},
            .to_lid = uint16_t(number(2, 2)),
            .to_qpn = number(bth + 5, 3),
            .from_lid = uint16_t(number(6, 2)),
            .from_qpn = number(bth + 17, 3),
            .qkey = number(bth + 12, 4),
            .pkey = uint16_t(number(bth + 2, 2)),
            .level = uint8_t(packet[1] >> 4),
            .to_gid = gid.data()};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Datagram& datagram) {
    const auto& [payload, to_lid, to_qpn, from_lid, from_qpn, qkey, pkey, level, gid] = datagram;
    return out << fmt::format("{}/{:#x} to {}/{:#x} {}, Q_Key {:#x}, P_Key {:#x}, SL {}, {} bytes ",
                              from_lid, from_qpn, to_lid, to_qpn, gid, qkey, pkey, level,
                              payload.size())
               << testing::PrintToString(payload);
}

Frame ipoib_payload(const Frame& frame) {
    Frame payload(frame.begin() + 10, frame.end());
    payload[0] = std::exchange(payload[2], 0);
    payload[1] = std::exchange(payload[3], 0);
    return payload;
}

Datagrams to_remote(const Frames& frames) {
    Datagrams datagrams;
    for (const Frame& frame : frames) datagrams.push_back({ipoib_payload(frame)});
    return datagrams;
}

Datagram from_remote(const Frame& frame) {
    return {ipoib_payload(frame), 1, 0x48, 7, 0x550};
}

Datagram from_remote(const Frame& frame, const std::string& group) {
    Datagram datagram = from_remote(frame);
    datagram.to_lid = 0xc000;
    datagram.to_qpn = 0xffffff;
    datagram.to_gid = group;
    return datagram;
}

Frame outbound_frame(FrameSpec spec) {
    if (spec.to == FrameSpec{}.to) spec.to = kRemoteMac;
    spec.from = kOwnMac;
    return make_frame(spec);
}

Frame inbound_frame(FrameSpec spec) {
    if (spec.to == FrameSpec{}.to) spec.to = kOwnMac;
    spec.from = kRemoteMac;
    return make_frame(spec);
}

Frame address_bytes(const std::string& ip) {
    const bool ipv6 = ip.find(':') != std::string::npos;
    Frame bytes(ipv6 ? 16 : 4);
    REQUIRE(inet_pton(ipv6 ? AF_INET6 : AF_INET, ip.c_str(), bytes.data()) - 1);
    return bytes;
}

void arrive(const TestPort& port, const Datagrams& datagrams) {
    Frames packets;
    for (const Datagram& datagram : datagrams) packets.push_back(encode(datagram));
    port.arrive(packets);
}

Datagrams take_datagrams(TestPort& port) {
    Datagrams datagrams;
    for (const Frame& packet : port.take_sent()) datagrams.push_back(decode(packet));
    return datagrams;
}

Datagram send_when_resolved(TestPort& port, const Frame& frame) {
    Datagrams sent;
    const auto got_through = [&] {
        port.send({frame});
        return !(sent = take_datagrams(port)).empty();
    };
    REQUIRE(!eventually(got_through));
    return sent[0];
}

}  // namespace strider::test
