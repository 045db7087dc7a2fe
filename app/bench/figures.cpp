// SPDX-License-Identifier: BSD-3-Clause
#include "app/bench/figures.h"

#include <cerrno>
#include <cstring>
#include <limits>
#include <memory>

#include "app/bench/failure.h"

namespace strider::bench {

using Json = std::unique_ptr<json_t, decltype(&json_delete)>;

double Figure::ratio() const {
    if (peer > 0) return ours / peer;
    return ours > 0 ? std::numeric_limits<double>::infinity() : 1;
}

void Figures::add(const Figure& figure) {
    std::erase_if(all_, [&](const Figure& old) {
        return old.row == figure.row && old.measure == figure.measure &&
               old.setting == figure.setting;
    });
    all_.push_back(figure);
}

void Figures::drop(const std::string& row) {
    std::erase_if(all_, [&](const Figure& figure) { return figure.row == row; });
}

const Figure* Figures::hardest(const std::string& row, const std::string& measure) const {
    const Figure* found = nullptr;
    for (const Figure& figure : all_) {
        if (figure.row != row || figure.measure != measure) continue;
        if (found == nullptr || figure.ratio() > found->ratio()) found = &figure;
    }
    return found;
}

json_t* to_json(const Figure& figure) {
    return json_pack("{ss ss sf sf ss ss ss}", "row", figure.row.c_str(), "measure",
                     figure.measure.c_str(), "strider", figure.ours, "peer", figure.peer, "setting",
                     figure.setting.c_str(), "strider_mode", figure.our_mode.c_str(), "peer_mode",
                     figure.peer_mode.c_str());
}

void write_json(json_t* value, const std::string& path) {
    const Json owned(value, json_delete);
    if (json_dump_file(value, path.c_str(), JSON_INDENT(1) | JSON_REAL_PRECISION(8)) != 0) {
        fail("cannot write {}: {}", path, std::strerror(errno));
    }
}

void Figures::save(const std::string& path) const {
    json_t* list = json_array();
    for (const Figure& figure : all_) json_array_append_new(list, to_json(figure));
    write_json(list, path);
}

void Figures::load(const std::string& path) {
    const Json list(json_load_file(path.c_str(), 0, nullptr), json_delete);
    for (size_t index = 0; index < json_array_size(list.get()); ++index) {
        const json_t* item = json_array_get(list.get(), index);
        const auto text = [&](const char* key) {
            return json_string_value(json_object_get(item, key));
        };
        const auto real = [&](const char* key) {
            return json_number_value(json_object_get(item, key));
        };
        add({text("row"), text("measure"), real("strider"), real("peer"), text("setting"),
             text("strider_mode"), text("peer_mode")});
    }
}

}  // namespace strider::bench
