// SPDX-License-Identifier: BSD-3-Clause
// An open /dev/infiniband/uverbsN. Behind it is a memory file, which holds the UAR pages.
#pragma once

#include <optional>

#include "app/sim/preload/descriptor.h"
#include "app/sim/preload/process.h"
#include "app/sim/uverbs/file.h"

namespace strider::sim {

class DeviceFile final : public DeviceNode {
public:
    // Gives a descriptor, or a negative errno.
    static int open(Port& port, int flags);

    DeviceFile(Port& port, int memory_file);
    ~DeviceFile() override;

    [[nodiscard]] dev_t number() const override { return local_->shared().node_number(); }
    ssize_t write(std::span<const uint8_t> command) override;
    int ioctl(unsigned long request, void* argument) override;

    [[nodiscard]] bool traps_uar() const { return local_->shared().settings.trap_uar; }
    // Needs the Process lock.
    UverbsFile& uverbs() { return *uverbs_; }

private:
    template <class Command>
    auto run(Command command);

    Process& process_;
    std::shared_ptr<LocalNic> local_;
    void* window_;
    std::optional<UverbsFile> uverbs_;
};

}  // namespace strider::sim
