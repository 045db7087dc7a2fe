// SPDX-License-Identifier: BSD-3-Clause
// How the control path fails: an errno, and one line that names the cause.
#pragma once

#include <stdexcept>
#include <string>

namespace strider {

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

class Error : public std::runtime_error {
public:
    Error(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
    int code() const noexcept { return code_; }  // a positive errno

private:
    int code_;
};

// Throws an Error.
[[noreturn, gnu::format(printf, 2, 3)]] void fail(int code, const char* pattern, ...);

// Throws "cannot ACTION: strerror(code)", followed by the fix where the code has a usual one.
[[noreturn]] void fail_to(const std::string& action, int code);

}  // namespace strider
