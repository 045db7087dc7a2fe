// SPDX-License-Identifier: BSD-3-Clause
// Big-endian fields: a forgotten swap fails to compile.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>

namespace strider {

static_assert(std::endian::native == std::endian::little);

template <std::unsigned_integral Host>
struct BigEndian {
    Host wire;  // the bytes as the NIC sees them

    static constexpr BigEndian of(Host value) { return {swap(value)}; }
    constexpr Host host() const { return swap(wire); }
    constexpr bool operator==(const BigEndian&) const = default;

private:
    static constexpr Host swap(Host value) {
        if constexpr (sizeof(Host) == 2) return __builtin_bswap16(value);
        if constexpr (sizeof(Host) == 4) return __builtin_bswap32(value);
        if constexpr (sizeof(Host) == 8) return __builtin_bswap64(value);
    }
};

using Be16 = BigEndian<uint16_t>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

}  // namespace strider
