// SPDX-License-Identifier: BSD-3-Clause
// What must hold for any devargs string. The seeded test and the fuzzer share it.
#pragma once

#include <string>

#include "drivers/net/strider/devarg_table.h"
#include "drivers/net/strider/devargs.h"

namespace strider::test {

// The string is either refused with a message, or gives options that are all within their ranges.
inline bool devargs_are_refused_or_in_range(const std::string& text) {
    try {
        const Options options = parse_devargs(text.c_str()).options;
        const auto fits = [](uint32_t value, uint32_t otherwise, uint32_t min, uint32_t max) {
            return value == otherwise || (min <= value && value <= max);
        };
#define ANY_TEXT(key, meaning)
#define IN_RANGE(key, min, max, meaning) all_fit &= fits(options.key, Options{}.key, min, max);
        bool all_fit = true;
        STRIDER_DEVARGS(ANY_TEXT, IN_RANGE)
        return all_fit;
    } catch (const Error& error) {
        return error.code() > 0 && error.what()[0] != '\0';
    }
}

}  // namespace strider::test
