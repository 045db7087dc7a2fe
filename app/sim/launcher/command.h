// SPDX-License-Identifier: BSD-3-Clause
// Runs the user's command with the model preloaded.
#pragma once

#include <csignal>
#include <string>

namespace strider::sim {

class ChildProcess {
public:
    // Blocks the signals that are for the command, so it must come before any thread.
    ChildProcess();

    // Passes signals on until the command ends. Gives its exit status, as a shell would.
    int run(char** arguments, const std::string& folder) const;

private:
    sigset_t awaited_{};
    sigset_t original_mask_{};
};

}  // namespace strider::sim
