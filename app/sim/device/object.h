// SPDX-License-Identifier: BSD-3-Clause
// The base of everything that a verbs handle names.
#pragma once

namespace strider::sim {

struct Device;

// An object holds a shared_ptr to each one that it uses, which keeps that one from being destroyed.
class Object {
public:
    explicit Object(Device& device);
    virtual ~Object();
    Object(const Object&) = delete;
    Object& operator=(const Object&) = delete;

protected:
    Device& device_;
};

class ProtectionDomain : public Object {
public:
    using Object::Object;
};

}  // namespace strider::sim
