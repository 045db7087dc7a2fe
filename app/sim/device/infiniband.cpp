// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/device/infiniband.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "app/sim/device/bytes.h"

namespace strider::sim {
namespace {

constexpr size_t kLrhBytes = 8;
constexpr size_t kBthBytes = 12;
constexpr size_t kDethBytes = 8;
constexpr size_t kIcrcBytes = 4;
constexpr size_t kVcrcBytes = 2;
constexpr uint8_t kNextIsBth = 2;
constexpr uint8_t kNextIsGrh = 3;
constexpr uint8_t kUdSendOnly = 0x64;
constexpr uint8_t kGrhNextIsBth = 0x1b;

// The polynomial 0x100b, bit-reversed.
constexpr auto kVcrcTable = [] {
    std::array<uint16_t, 256> table{};
    for (unsigned byte = 0; byte < table.size(); ++byte) {
        unsigned crc = byte;
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xd008 : 0);
        table[byte] = static_cast<uint16_t>(crc);
    }
    return table;
}();

uint16_t variant_crc(Frame bytes) {
    uint16_t crc = 0xffff;
    for (const uint8_t byte : bytes) crc = crc >> 8 ^ kVcrcTable[(crc ^ byte) & 0xff];
    return crc ^ 0xffff;
}

// Fields that a switch or router may change count as ones.
uint32_t invariant_crc(Frame bytes, bool has_grh) {
    std::array<uint8_t, kLrhBytes + kGrhBytes + kBthBytes> masked{};
    const size_t bth = kLrhBytes + (has_grh ? kGrhBytes : 0);
    const size_t length = bth + kBthBytes;
    std::copy_n(bytes.begin(), length, masked.begin());
    masked[0] |= 0xf0;
    masked[bth + 4] = 0xff;
    if (has_grh) {
        std::fill_n(masked.begin(), kLrhBytes, 0xff);
        store32(&masked[kLrhBytes], load32(&masked[kLrhBytes]) | 0x0fffffff);
        masked[kLrhBytes + 7] = 0xff;
    }
    return crc32_z(crc32_z(0, masked.data(), length), &bytes[length], bytes.size() - length);
}

size_t padding_for(Frame payload) {
    return -payload.size() % 4;
}

}  // namespace

void encode_grh(const Datagram& datagram, uint8_t* grh) {
    store32(grh, 6U << 28 | uint32_t{datagram.traffic_class} << 20 | datagram.flow_label);
    store16(grh + 4, kBthBytes + kDethBytes + datagram.payload.size() +
                         padding_for(datagram.payload) + kIcrcBytes);
    grh[6] = kGrhNextIsBth;
    grh[7] = datagram.hop_limit;
    std::copy(datagram.source_gid.begin(), datagram.source_gid.end(), grh + 8);
    std::copy(datagram.destination_gid.begin(), datagram.destination_gid.end(), grh + 24);
}

void encode_datagram(const Datagram& datagram, std::vector<uint8_t>& packet) {
    const size_t bth_offset = kLrhBytes + (datagram.has_grh ? kGrhBytes : 0);
    const size_t padding = padding_for(datagram.payload);
    const size_t icrc = bth_offset + kBthBytes + kDethBytes + datagram.payload.size() + padding;
    const size_t vcrc = icrc + kIcrcBytes;
    packet.assign(vcrc + kVcrcBytes, 0);

    packet[1] = datagram.service_level << 4 | (datagram.has_grh ? kNextIsGrh : kNextIsBth);
    store16(&packet[2], datagram.destination_lid);
    store16(&packet[4], vcrc / 4);
    store16(&packet[6], datagram.source_lid);
    if (datagram.has_grh) encode_grh(datagram, &packet[kLrhBytes]);
    uint8_t* bth = &packet[bth_offset];
    bth[0] = kUdSendOnly;
    bth[1] = padding << 4;
    store16(bth + 2, datagram.pkey);
    store24(bth + 5, datagram.destination_qpn);
    store24(bth + 9, datagram.sequence);
    uint8_t* deth = bth + kBthBytes;
    store32(deth, datagram.qkey);
    store24(deth + 5, datagram.source_qpn);
    std::copy(datagram.payload.begin(), datagram.payload.end(), deth + kDethBytes);

    store_native<uint32_t>(&packet[icrc],
                           htole32(invariant_crc(Frame(packet).first(icrc), datagram.has_grh)));
    store_native<uint16_t>(&packet[vcrc], htole16(variant_crc(Frame(packet).first(vcrc))));
}

std::optional<Datagram> decode_datagram(Frame packet) {
    if (packet.size() < kLrhBytes || (packet[1] & 3) < kNextIsBth) return std::nullopt;
    Datagram datagram;
    datagram.has_grh = (packet[1] & 3) == kNextIsGrh;
    const size_t bth_offset = kLrhBytes + (datagram.has_grh ? kGrhBytes : 0);
    const size_t payload = bth_offset + kBthBytes + kDethBytes;
    const size_t length = size_t{4} * (load16(&packet[4]) & 0x7ff);
    if (length > packet.size() || length < payload + kIcrcBytes) return std::nullopt;
    const uint8_t* bth = &packet[bth_offset];
    const size_t trailer = (bth[1] >> 4 & 3) + kIcrcBytes;
    if (bth[0] != kUdSendOnly || length < payload + trailer) return std::nullopt;

    datagram.service_level = packet[1] >> 4;
    datagram.destination_lid = load16(&packet[2]);
    datagram.source_lid = load16(&packet[6]);
    if (datagram.has_grh) {
        const uint8_t* grh = &packet[kLrhBytes];
        datagram.traffic_class = load32(grh) >> 20 & 0xff;
        datagram.flow_label = load32(grh) & 0xfffff;
        datagram.hop_limit = grh[7];
        std::copy_n(grh + 8, sizeof(Gid), datagram.source_gid.begin());
        std::copy_n(grh + 24, sizeof(Gid), datagram.destination_gid.begin());
    }
    datagram.pkey = load16(bth + 2);
    datagram.destination_qpn = load24(bth + 5);
    datagram.sequence = load24(bth + 9);
    datagram.qkey = load32(bth + kBthBytes);
    datagram.source_qpn = load24(bth + kBthBytes + 5);
    datagram.payload = packet.subspan(payload, length - payload - trailer);
    return datagram;
}

}  // namespace strider::sim
