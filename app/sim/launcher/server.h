// SPDX-License-Identifier: BSD-3-Clause
// Answers a control socket, with a thread for each request, since some wait for long.
#pragma once

#include <string>
#include <thread>

#include "app/sim/launcher/machine.h"

namespace strider::sim {

class Server {
public:
    Server(std::string path, Machine& machine);
    // Fails the verbs that are still waiting, and removes the socket.
    ~Server();

private:
    void accept_requests();

    std::string path_;
    Machine& machine_;
    UniqueFd listener_;
    std::jthread thread_;
};

}  // namespace strider::sim
