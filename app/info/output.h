// SPDX-License-Identifier: BSD-3-Clause
// What the listing and the self-test share in their output.
#pragma once

#include <jansson.h>

#include <cstdio>
#include <memory>

#include "common/error.h"

namespace strider::info {

enum class Style { kText, kJson };

struct JsonRelease {
    void operator()(json_t* value) const { json_decref(value); }
};
using Json = std::unique_ptr<json_t, JsonRelease>;

// json_pack(), which fails on text that is not UTF-8.
json_t* pack(const char* shape, auto... values) {
    json_error_t error;
    json_t* value = json_pack_ex(&error, 0, shape, values...);
    if (value == nullptr) fail(EILSEQ, "cannot write the report: %s", error.text);
    return value;
}

inline void print_json(const Json& report) {
    json_dumpf(report.get(), stdout, JSON_INDENT(2));
    std::putchar('\n');
}

}  // namespace strider::info
