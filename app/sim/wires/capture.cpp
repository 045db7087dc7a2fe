// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/wires/capture.h"

#include <endian.h>
#include <fmt/core.h>
#include <net/ethernet.h>
#include <pcap/pcap.h>

#include <array>
#include <cstring>

#include "app/sim/state/unique_fd.h"

namespace strider::sim {
namespace {

using Pcap = std::unique_ptr<pcap_t, decltype(&pcap_close)>;

constexpr int kLongestRecord = 262144;
constexpr int kLinkTypeIpoib = 242;
// Before the IPoIB header, link type 242 has what Linux leaves of a GRH.
constexpr size_t kIpoibPseudoHeaderBytes = 40;

// Endace's Extensible Record Format, the usual container of InfiniBand packets.
struct ErfHeader {
    static constexpr uint8_t kInfiniband = 21;
    static constexpr uint8_t kExtensionFollows = 0x80;
    static constexpr uint8_t kVariableLength = 0x04;
    static constexpr size_t kExtensionBytes = 8;

    uint64_t timestamp;  // little-endian seconds, with 32 binary places
    uint8_t type;
    uint8_t flags;
    uint16_t record_length;  // big-endian, like the rest
    uint16_t losses;
    uint16_t wire_length;
};
static_assert(sizeof(ErfHeader) == 16);

void require_bytes(Frame record, size_t count, std::string_view what) {
    if (record.size() >= count) return;
    throw std::runtime_error(fmt::format("its {} bytes are too few for {}", record.size(), what));
}

Frame unwrap_erf(Frame record) {
    ErfHeader header{};
    require_bytes(record, sizeof header, "an ERF header");
    std::memcpy(&header, record.data(), sizeof header);
    const int type = header.type & ~ErfHeader::kExtensionFollows;
    if (type != ErfHeader::kInfiniband) {
        throw std::runtime_error(fmt::format("its ERF type is {}, not 21 (InfiniBand)", type));
    }
    record = record.subspan(sizeof header);
    for (uint8_t previous = header.type; (previous & ErfHeader::kExtensionFollows) != 0;) {
        require_bytes(record, ErfHeader::kExtensionBytes, "an ERF extension header");
        previous = record[0];
        record = record.subspan(ErfHeader::kExtensionBytes);
    }
    require_bytes(record, be16toh(header.wire_length), "the packet that its ERF header announces");
    return record.first(be16toh(header.wire_length));
}

std::vector<uint8_t> to_wire(int link_type, Frame record, Datagram& envelope) {
    if (link_type == kLinkTypeIpoib) {
        require_bytes(record, kIpoibPseudoHeaderBytes + 4, "an IPoIB header");
        envelope.payload = record.subspan(kIpoibPseudoHeaderBytes);
        if (envelope.payload.size() > 4096) {
            throw std::runtime_error("it is longer than any InfiniBand datagram (4096 bytes)");
        }
        std::vector<uint8_t> packet;
        encode_datagram(envelope, packet);
        ++envelope.sequence;
        return packet;
    }
    if (link_type == DLT_ERF) record = unwrap_erf(record);
    if (link_type == DLT_EN10MB) require_bytes(record, ETH_HLEN, "an Ethernet header");
    return {record.begin(), record.end()};
}

void check_link_type(const std::string& path, int type, Link link) {
    const bool ethernet = link == Link::kEthernet;
    if (ethernet ? type == DLT_EN10MB : type == DLT_ERF || type == kLinkTypeIpoib) return;
    throw std::runtime_error(fmt::format(
        "'{}' has link type {} ({}), but link={}", path, type,
        type == kLinkTypeIpoib ? "IP over InfiniBand"
                               : pcap_datalink_val_to_description_or_dlt(type),
        ethernet ? "eth needs 1 (Ethernet)" : "ib needs 197 (ERF) or 242 (IP over InfiniBand)"));
}

// By FILE, since libpcap would take the name "-" for a standard stream, which is the command's.
FILE* open_stream(const std::string& path, const char* mode, std::string_view action) {
    FILE* stream = fopen(path.c_str(), mode);
    if (stream == nullptr) throw_errno(fmt::format("cannot {} '{}'", action, path));
    return stream;
}

}  // namespace

Capture read_capture(const std::string& path, Link link, Datagram envelope) {
    std::array<char, PCAP_ERRBUF_SIZE> cause{};
    FILE* stream = open_stream(path, "rbe", "read");
    const Pcap file(pcap_fopen_offline(stream, cause.data()), pcap_close);
    if (!file) {
        fclose(stream);
        throw std::runtime_error(
            fmt::format("'{}' is not a pcap or pcapng file: {}", path, cause.data()));
    }
    const int link_type = pcap_datalink(file.get());
    check_link_type(path, link_type, link);

    Capture capture;
    try {
        pcap_pkthdr* header = nullptr;
        const uint8_t* bytes = nullptr;
        for (int result = 0;
             (result = pcap_next_ex(file.get(), &header, &bytes)) != PCAP_ERROR_BREAK;) {
            if (result != 1) throw std::runtime_error(pcap_geterr(file.get()));
            if (header->caplen < header->len) {
                throw std::runtime_error(
                    fmt::format("only {} of its {} bytes were captured; raise the snapshot length",
                                header->caplen, header->len));
            }
            capture.push_back(to_wire(link_type, {bytes, header->caplen}, envelope));
        }
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(
            fmt::format("'{}', frame {}: {}", path, capture.size() + 1, error.what()));
    }
    return capture;
}

CaptureWriter::CaptureWriter(std::string path, Link link)
    : path_(std::move(path)), link_(link), dumper_(nullptr, pcap_dump_close) {
    const Pcap format(
        pcap_open_dead(link == Link::kEthernet ? DLT_EN10MB : DLT_ERF, kLongestRecord), pcap_close);
    dumper_.reset(pcap_dump_fopen(format.get(), open_stream(path_, "wbe", "write")));
    if (!dumper_) throw std::runtime_error(pcap_geterr(format.get()));
    flush();
}

void CaptureWriter::write(Frame frame) {
    pcap_pkthdr header{};
    gettimeofday(&header.ts, nullptr);
    if (link_ == Link::kInfiniband) {
        const uint64_t fraction = (static_cast<uint64_t>(header.ts.tv_usec) << 32) / 1'000'000;
        const ErfHeader erf{htole64(static_cast<uint64_t>(header.ts.tv_sec) << 32 | fraction),
                            ErfHeader::kInfiniband,
                            ErfHeader::kVariableLength,
                            htobe16(sizeof erf + frame.size()),
                            0,
                            htobe16(frame.size())};
        record_.resize(sizeof erf);
        std::memcpy(record_.data(), &erf, sizeof erf);
        record_.insert(record_.end(), frame.begin(), frame.end());
        frame = record_;
    }
    header.caplen = header.len = frame.size();
    pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header, frame.data());
}

void CaptureWriter::flush() {
    if (pcap_dump_flush(dumper_.get()) != 0 || ferror(pcap_dump_file(dumper_.get())) != 0) {
        throw_errno(fmt::format("cannot write '{}'", path_));
    }
}

}  // namespace strider::sim
