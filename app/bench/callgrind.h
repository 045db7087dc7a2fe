// SPDX-License-Identifier: BSD-3-Clause
// Counts instructions with callgrind, which is steered by the names of two functions.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Callgrind counts only within this call.
extern "C" void strider_bench_counted(void (*region)(void*), void* closure);

namespace strider::bench {

// The words that run a program under callgrind, with its output in `folder`.
std::vector<std::string> callgrind_command(const std::string& folder);

// In that program: the instructions counted since the last call. A `profile` keeps the details.
uint64_t take_instruction_count(const std::string& folder, const std::string& profile);

}  // namespace strider::bench
