// SPDX-License-Identifier: BSD-3-Clause
// Capture files, read into and written from frames as they are on the wire.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "app/sim/device/infiniband.h"
#include "app/sim/device/settings.h"

struct pcap_dumper;

namespace strider::sim {

using Capture = std::vector<std::vector<uint8_t>>;

// Reads the whole file, so that a fault anywhere in it is found before a frame is delivered.
// Bare IPoIB packets (link type 242) get the headers of `envelope`.
Capture read_capture(const std::string& path, Link link, Datagram envelope);

class CaptureWriter {
public:
    CaptureWriter(std::string path, Link link);

    void write(Frame frame);
    // Throws if anything so far could not be written.
    void flush();

private:
    std::string path_;
    Link link_;
    std::unique_ptr<pcap_dumper, void (*)(pcap_dumper*)> dumper_;
    std::vector<uint8_t> record_;
};

}  // namespace strider::sim
