// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/traffic.h"

#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <rte_udp.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "app/bench/failure.h"

namespace strider::bench {
namespace {

constexpr uint32_t kIpOffset = sizeof(rte_ether_hdr);
constexpr uint32_t kL4Offset = kIpOffset + sizeof(rte_ipv4_hdr);
constexpr uint32_t kUdpHeaders = kL4Offset + sizeof(rte_udp_hdr);
constexpr uint32_t kTcpHeaders = kL4Offset + sizeof(rte_tcp_hdr);
constexpr uint32_t kLongestFrame = 1514;
constexpr uint32_t kNoiseOffsets = 251;
constexpr rte_ether_addr kSender{{2, 0, 5, 0x50, 0, 8}};

template <typename Header>
Header* header_at(uint8_t* frame, uint32_t offset) {
    return reinterpret_cast<Header*>(frame + offset);
}

// Mixed well enough that a branch predictor cannot learn the sequence.
uint32_t scramble(uint32_t serial) {
    const uint64_t once = (serial + 1) * 0x9e3779b97f4a7c15;
    return ((once ^ (once >> 32)) * 0xd6e8feb86659fd93) >> 32;
}

bool sorts_before(const Frame& left, const Frame& right) {
    if (left.size() != right.size()) return left.size() < right.size();
    return std::memcmp(left.data(), right.data(), left.size()) < 0;
}

}  // namespace

Traffic::Traffic(const Case& work)
    : length_(work.length),
      mbufs_(work.mbufs),
      tso_((work.tx_offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0),
      checksums_((work.tx_offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0),
      ordered_(work.queues == 1),
      noise_(kLongestFrame + kNoiseOffsets),
      scratch_(kLongestFrame) {
    std::generate(noise_.begin(), noise_.end(), std::minstd_rand{});
}

uint32_t Traffic::length_of(uint32_t serial) const {
    if (length_ != kImix) return length_;
    const uint32_t twelfth = scramble(serial) % 12;
    return twelfth < 7 ? 64 : twelfth < 11 ? 570 : kLongestFrame;
}

std::span<const uint8_t> Traffic::frame(uint32_t serial, uint32_t segment) {
    const uint32_t length = length_of(serial);
    const uint32_t headers = tso_ ? kTcpHeaders : kUdpHeaders;
    uint8_t* bytes = scratch_.data();
    std::memset(bytes, 0, headers);
    std::memcpy(bytes + headers, &noise_[(serial + 31 * segment) % kNoiseOffsets],
                length - headers);

    // Nobody's addresses, so that a kernel on the same port has nothing to say about them.
    *header_at<rte_ether_hdr>(bytes, 0) = {
        {{2, 0, 5, 0x50, 0, 7}}, kSender, RTE_BE16(RTE_ETHER_TYPE_IPV4)};
    auto* ip = header_at<rte_ipv4_hdr>(bytes, kIpOffset);
    ip->version_ihl = RTE_IPV4_VHL_DEF;
    ip->total_length = rte_cpu_to_be_16(length - kIpOffset);
    ip->packet_id = rte_cpu_to_be_16(serial + segment);
    ip->time_to_live = 64;
    ip->next_proto_id = tso_ ? IPPROTO_TCP : IPPROTO_UDP;
    ip->src_addr = rte_cpu_to_be_32(RTE_IPV4(198, 18, 0, 0) | scramble(serial) >> 16);
    ip->dst_addr = RTE_BE32(RTE_IPV4(198, 19, 0, 1));
    ip->hdr_checksum = rte_ipv4_cksum(ip);
    if (tso_) {
        auto* tcp = header_at<rte_tcp_hdr>(bytes, kL4Offset);
        tcp->src_port = tcp->dst_port = RTE_BE16(9);
        tcp->sent_seq = rte_cpu_to_be_32(serial + segment * (length - headers));
        tcp->data_off = sizeof *tcp << 2;
        tcp->tcp_flags = RTE_TCP_ACK_FLAG;
        tcp->cksum = rte_ipv4_udptcp_cksum(ip, tcp);
    } else {
        auto* udp = header_at<rte_udp_hdr>(bytes, kL4Offset);
        udp->src_port = udp->dst_port = RTE_BE16(9);
        udp->dgram_len = rte_cpu_to_be_16(length - kL4Offset);
        udp->dgram_cksum = rte_ipv4_udptcp_cksum(ip, udp);
    }
    return {bytes, length};
}

rte_mbuf* Traffic::packet(uint32_t serial, rte_mempool* pool, bool whole) {
    std::span<const uint8_t> bytes = frame(serial);
    rte_mbuf* head = nullptr;
    for (uint32_t index = 0; index < mbufs_; ++index) {
        const size_t share = bytes.size() / mbufs_;
        std::span<const uint8_t> piece = bytes.subspan(index * share, share);
        if (tso_) {
            if (whole && index > 0) bytes = frame(serial, index - 1);
            piece = index == 0 ? bytes.first(kTcpHeaders) : bytes.subspan(kTcpHeaders);
        }
        rte_mbuf* mbuf = rte_pktmbuf_alloc(pool);
        if (mbuf == nullptr) fail("the driver holds every mbuf of the pool");
        char* data = rte_pktmbuf_append(mbuf, piece.size());
        if (whole || index == 0) std::memcpy(data, piece.data(), piece.size());
        if (head == nullptr) {
            head = mbuf;
        } else {
            rte_pktmbuf_chain(head, mbuf);
        }
    }
    if (checksums_) ask_for_offloads(head);
    return head;
}

void Traffic::ask_for_offloads(rte_mbuf* packet) const {
    auto* bytes = rte_pktmbuf_mtod(packet, uint8_t*);
    auto* ip = header_at<rte_ipv4_hdr>(bytes, kIpOffset);
    ip->total_length = rte_cpu_to_be_16(packet->pkt_len - kIpOffset);
    ip->hdr_checksum = 0;
    packet->l2_len = kIpOffset;
    packet->l3_len = sizeof *ip;
    packet->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM;
    if (tso_) {
        packet->ol_flags |= RTE_MBUF_F_TX_TCP_SEG | RTE_MBUF_F_TX_TCP_CKSUM;
        packet->l4_len = sizeof(rte_tcp_hdr);
        packet->tso_segsz = length_ - kTcpHeaders;
        header_at<rte_tcp_hdr>(bytes, kL4Offset)->cksum = rte_ipv4_phdr_cksum(ip, packet->ol_flags);
    } else {
        packet->ol_flags |= RTE_MBUF_F_TX_UDP_CKSUM;
        header_at<rte_udp_hdr>(bytes, kL4Offset)->dgram_cksum =
            rte_ipv4_phdr_cksum(ip, packet->ol_flags);
    }
}

void Traffic::verify(uint32_t first, uint32_t count, Frames seen) {
    Frames wanted;
    for (uint32_t serial = first; serial != first + count; ++serial) {
        for (uint32_t segment = 0; segment < frames_per_packet(); ++segment) {
            const auto bytes = frame(serial, segment);
            wanted.emplace_back(bytes.begin(), bytes.end());
        }
    }
    if (seen.size() != wanted.size()) fail("{} frames came of {}", seen.size(), wanted.size());
    if (!ordered_) {
        std::sort(seen.begin(), seen.end(), sorts_before);
        std::sort(wanted.begin(), wanted.end(), sorts_before);
    }
    const auto [got, want] = std::mismatch(seen.begin(), seen.end(), wanted.begin());
    if (got == seen.end()) return;
    const auto byte = std::mismatch(got->begin(), got->end(), want->begin(), want->end()).first;
    fail("frame {} after packet {} is wrong from byte {} ({} bytes, {} wanted)", got - seen.begin(),
         first, byte - got->begin(), got->size(), want->size());
}

Frame bytes_of(const rte_mbuf* packet) {
    Frame bytes;
    for (const rte_mbuf* mbuf = packet; mbuf != nullptr; mbuf = mbuf->next) {
        const auto* data = rte_pktmbuf_mtod(mbuf, const uint8_t*);
        bytes.insert(bytes.end(), data, data + mbuf->data_len);
    }
    if (bytes.size() != packet->pkt_len) {
        fail("an mbuf holds {} bytes, but its pkt_len is {}", bytes.size(), packet->pkt_len);
    }
    return bytes;
}

Frame datagram_as_ethernet(const Frame& packet) {
    constexpr size_t kLid = 2, kPadding = 9, kQpn = 13, kType = 28, kPayload = 32, kCrcs = 6;
    if (packet.size() < kPayload + kCrcs + 3) fail("an IB packet has {} bytes", packet.size());
    const uint8_t* bytes = packet.data();
    Frame frame{2};
    const auto append = [&](const uint8_t* from, size_t length) {
        std::copy_n(from, length, std::back_inserter(frame));
    };
    append(bytes + kQpn, 3);
    append(bytes + kLid, 2);
    append(kSender.addr_bytes, sizeof kSender);
    append(bytes + kType, 2);
    append(bytes + kPayload, packet.size() - kPayload - kCrcs - (bytes[kPadding] >> 4 & 3));
    return frame;
}

}  // namespace strider::bench
