// SPDX-License-Identifier: BSD-3-Clause
// What one open verbs descriptor owns.
#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "app/sim/device/device.h"
#include "app/sim/device/doorbells.h"
#include "app/sim/device/events.h"
#include "app/sim/device/object.h"

namespace strider::sim {

struct Context {
    Context(Device& owner, uint8_t* uar_file) : device(owner), doorbells(owner, uar_file) {
        device.contexts.push_back(this);
    }
    ~Context() { std::erase(device.contexts, this); }
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;

    uint32_t add(std::shared_ptr<Object> object) {
        objects.emplace(next_handle, std::move(object));
        return next_handle++;
    }

    template <class T>
    [[nodiscard]] std::shared_ptr<T> find(uint64_t handle) const {
        const auto found = objects.find(handle);
        auto object =
            found == objects.end() ? nullptr : std::dynamic_pointer_cast<T>(found->second);
        if (!object) throw Refusal{EINVAL};
        return object;
    }

    // Drops the handle, and gives the last reference to its object.
    template <class T>
    std::shared_ptr<T> release(uint64_t handle, std::string_view name) {
        auto object = find<T>(handle);
        if (object.use_count() > 2) {
            device.refuse(EBUSY, 34, std::string(name) + " is destroyed before its users");
        }
        objects.erase(handle);
        return object;
    }

    [[nodiscard]] bool allocated() const { return !async_files.empty(); }

    // The device's events go to every file, and an object's only to the first.
    [[nodiscard]] EventSource async_source(uint64_t element) const {
        return {async_files.front(), element};
    }

    void require_net_raw() const {
        if (device.settings.net_raw != 0) return;
        device.notice(34, "raw queue pairs, underlay queue pairs and flows need CAP_NET_RAW");
        throw Refusal{EPERM};
    }

    Device& device;
    Doorbells doorbells;
    // Empty until the context is allocated. Each import adds one.
    std::vector<std::shared_ptr<EventFile>> async_files;
    std::map<int, std::shared_ptr<EventFile>> channels;
    std::map<uint64_t, std::shared_ptr<Object>> objects;  // by handle, so oldest first
    uint32_t next_handle = 0;
    bool removed = false;
};

}  // namespace strider::sim
