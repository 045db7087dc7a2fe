// SPDX-License-Identifier: BSD-3-Clause
// Measured figures, and their way from the process that measured them to the report.
#pragma once

#include <jansson.h>

#include <string>
#include <vector>

namespace strider::bench {

// One measure of one row, against one setting of the peer.
struct Figure {
    std::string row;
    std::string measure;
    double ours = 0;
    double peer = 0;
    std::string setting;
    std::string our_mode;
    std::string peer_mode;

    // Two sides that both spend nothing are equal.
    [[nodiscard]] double ratio() const;
};

class Figures {
public:
    // It replaces an earlier figure of the same row, measure and setting.
    void add(const Figure& figure);
    void drop(const std::string& row);

    // The figure against the setting that is hardest to beat in this measure, or null.
    [[nodiscard]] const Figure* hardest(const std::string& row, const std::string& measure) const;
    [[nodiscard]] const std::vector<Figure>& all() const { return all_; }

    void save(const std::string& path) const;
    void load(const std::string& path);

private:
    std::vector<Figure> all_;
};

json_t* to_json(const Figure& figure);
// Takes the value over.
void write_json(json_t* value, const std::string& path);

}  // namespace strider::bench
