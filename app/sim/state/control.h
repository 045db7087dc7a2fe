// SPDX-License-Identifier: BSD-3-Clause
// The control socket, over which the launcher is asked to run a verb.
#pragma once

#include <functional>
#include <string>

#include "app/sim/state/unique_fd.h"

namespace strider::sim {

struct Request {
    std::string nic;
    std::string verb;
    std::string argument;
};

// The socket that every launcher has in its scratch folder.
inline std::string private_control_path(const std::string& folder) {
    return folder + "/control";
}

// Gives the verb's output, or throws its error. `meanwhile`, if any, is called during the wait.
std::string send_request(const std::string& path, Request request,
                         const std::function<void()>& meanwhile = {});

// Refuses a path that holds anything but a socket left by a launcher that has died.
UniqueFd listen_for_requests(const std::string& path);

// Reads one request, and replies with what `run` returns or throws.
void serve_request(int connection, const std::function<std::string(const Request&)>& run);

}  // namespace strider::sim
