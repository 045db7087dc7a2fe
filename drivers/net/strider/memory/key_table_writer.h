// SPDX-License-Identifier: BSD-3-Clause
// The primary's side of a KeyTable. Its user serialises the calls.
#pragma once

#include <vector>

#include "drivers/net/strider/memory/extent.h"
#include "drivers/net/strider/memory/key_table.h"
#include "drivers/net/strider/shared_memory.h"

namespace strider {

class KeyTableWriter {
public:
    KeyTableWriter(KeyTable& table, uint16_t port_id);
    KeyTableWriter(const KeyTableWriter&) = delete;
    KeyTableWriter& operator=(const KeyTableWriter&) = delete;
    ~KeyTableWriter();

    const KeyTable& view() const { return table_; }

    // The capacity that the next insert needs, or 0 if there is room.
    size_t wanted_capacity() const;

    // Takes `array` over, unless the table has grown meanwhile.
    void grow(SharedPtr<KeyRange>& array, size_t capacity);

    // The new range hides what it overlaps. Ranges that were handed out stay valid.
    void insert(KeyRange range) noexcept;

    void erase(Extent memory) noexcept;
    void erase_key(Be32 lkey) noexcept;

private:
    template <class Change>
    void edit(Change change) noexcept;
    void replace(Extent memory, KeyRange added) noexcept;

    KeyTable& table_;
    size_t capacity_ = 0;
    std::vector<SharedPtr<KeyRange>> arrays_;  // a reader may still be in an outgrown one
};

}  // namespace strider
