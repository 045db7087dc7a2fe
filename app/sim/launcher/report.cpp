// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/launcher/report.h"

#include <jansson.h>

#include <memory>

namespace strider::sim {

std::string make_report(const State& state) {
    json_t* violations = json_array();
    for (const std::string& text : state.violations()) {
        json_array_append_new(violations, json_string(text.c_str()));
    }
    json_t* nics = json_object();
    for (const Port& port : state.ports()) {
        json_t* figures = json_object();
        for (const auto& [name, field] : kCounterNames) {
            const auto value = static_cast<json_int_t>(port.counters.*field);
            json_object_setn_new(figures, name.data(), name.size(), json_integer(value));
        }
        json_object_set_new(nics, port.name().c_str(), figures);
    }
    json_auto_t* report = json_pack("{soso}", "violations", violations, "nics", nics);
    const std::unique_ptr<char, decltype(&free)> text(json_dumps(report, JSON_INDENT(2)), free);
    return std::string(text.get()) + "\n";
}

}  // namespace strider::sim
