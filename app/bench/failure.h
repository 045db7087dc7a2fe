// SPDX-License-Identifier: BSD-3-Clause
// How the benchmark gives up on a row, or on its command line.
#pragma once

#include <fmt/core.h>

#include <stdexcept>

namespace strider::bench {

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
    throw std::runtime_error(fmt::format(text, std::forward<Arguments>(arguments)...));
}

}  // namespace strider::bench
