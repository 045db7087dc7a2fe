// SPDX-License-Identifier: BSD-3-Clause
// What must hold for any bytes in a receive CQ. The seeded test and the fuzzer share it.
#pragma once

#include <cstdint>
#include <span>

namespace strider::test {

struct JunkOutcome {
    uint32_t packets;
    uint32_t repairs;
};

// `script` picks a queue's layout, then CQEs, burst sizes and frees, all on rings in plain memory.
// It runs once on the scalar code and once on the SIMD code. Throws if their mbufs differ, or if
// either leaves its own memory, gives two mbufs the same bytes or loses an mbuf.
JunkOutcome receive_junk_completions(std::span<const uint8_t> script);

}  // namespace strider::test
