// SPDX-License-Identifier: BSD-3-Clause
// The rows of the benchmark: what is done, and who does it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace strider::bench {

constexpr uint16_t kDescriptors = 1024;

enum class Job : uint8_t { kReceive, kEmptyPoll, kSend, kForward };
enum class Group : uint8_t { kHeadline, kFurther, kVerbs, kBare };
enum class Engine : uint8_t { kStrider, kStock, kBuilder, kWorkRequests, kPostSend, kNoDriver };

constexpr uint32_t kImix = 0;  // 64, 570 and 1514 bytes, as 7:4:1

// The work, which is the same for both sides of a row.
struct Case {
    Job job = Job::kReceive;
    uint32_t length = 64;  // of a frame on the wire, without its CRC
    uint16_t burst = 32;
    uint16_t queues = 1;
    uint16_t mbufs = 1;  // in a packet that is sent
    uint16_t pools = 1;
    uint64_t rx_offloads = 0;
    uint64_t tx_offloads = 0;
    std::string devargs;
    std::string nic;  // SPEC keys, for a case that only the model can bring about
    // A counter of the model that must keep up with the packets, to show that the path was taken.
    std::string witness;
};

struct Entrant {
    Engine engine = Engine::kStrider;
    std::string devargs;
    std::string nic;  // SPEC keys for this side alone
};

struct Row {
    std::string name;
    std::string title;
    Group group = Group::kFurther;
    Case work;
    Entrant ours;
    std::vector<Entrant> peers;  // each is tried, and the hardest to beat is reported
    double tick_limit = 1.0;     // outside the headline
};

const std::vector<Row>& all_rows();

// The rows that stand for each kind of queue, and for starting a port.
bool weighs_queues(const Row& row);
bool times_start(const Row& row);

bool drivers_compete(Group group);  // strider and stock
bool on_infiniband(const Entrant& entrant);
const char* name_of(Group group);
const char* name_of(Engine engine);

}  // namespace strider::bench
