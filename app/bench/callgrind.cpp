// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/callgrind.h"

#include <filesystem>
#include <fstream>

#include "app/bench/failure.h"

extern "C" [[gnu::noinline]] void strider_bench_dump() {
    asm volatile("" ::: "memory");
}

namespace strider::bench {

std::vector<std::string> callgrind_command(const std::string& folder) {
    std::string pattern;
    for (const char letter : folder) pattern.append(letter == '%' ? 2 : 1, letter);
    // Valgrind runs `rep stosb` a byte at a time, and DPDK clears every pool that is freed.
    return {"env",
            "GLIBC_TUNABLES=glibc.cpu.x86_rep_stosb_threshold=0x7fffffff",
            "valgrind",
            "--quiet",
            "--tool=callgrind",
            "--vgdb=no",
            "--dump-instr=yes",
            "--toggle-collect=strider_bench_counted",
            "--dump-before=strider_bench_dump",
            "--callgrind-out-file=" + pattern + "/callgrind"};
}

uint64_t take_instruction_count(const std::string& folder, const std::string& profile) {
    static unsigned dumps = 0;
    strider_bench_dump();
    const std::string path = fmt::format("{}/callgrind.{}", folder, ++dumps);
    if (!profile.empty()) {
        std::filesystem::copy_file(path, profile,
                                   std::filesystem::copy_options::overwrite_existing);
    }
    constexpr std::string_view kLabel = "summary:";
    std::ifstream dump(path);
    for (std::string line; std::getline(dump, line);) {
        if (line.starts_with(kLabel)) return std::stoull(line.substr(kLabel.size()));
    }
    fail("callgrind wrote no total to {}", path);
}

}  // namespace strider::bench
