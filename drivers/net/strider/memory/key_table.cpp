// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/memory/key_table.h"

#include <rte_pause.h>

#include <algorithm>
#include <cstring>

#include "drivers/net/strider/memory/key_table_writer.h"
#include "drivers/net/strider/memory/keys.h"
#include "drivers/net/strider/port.h"
#include "drivers/net/strider/secondary.h"

namespace strider {
namespace {

KeyRange* first_ending_after(KeyRange* ranges, size_t count, uintptr_t address) {
    return std::partition_point(ranges, ranges + count, [&](const KeyRange& range) {
        return range.start + range.length <= address;
    });
}

}  // namespace

KeyRange KeyTable::search(uintptr_t address, size_t bytes) const noexcept {
    for (;; rte_pause()) {
        const uint32_t sequence = sequence_.load(std::memory_order_acquire);
        // The count first: the array that is read after it is never too short for it.
        const uint32_t count = count_.load(std::memory_order_acquire);
        KeyRange* ranges = ranges_.load(std::memory_order_acquire);
        const KeyRange* next = first_ending_after(ranges, count, address);
        const KeyRange found = next != ranges + count ? *next : KeyRange{};
        std::atomic_thread_fence(std::memory_order_acquire);
        if (sequence % 2 == 0 && sequence == sequence_.load(std::memory_order_relaxed)) {
            return found.covers(address, bytes) ? found : KeyRange{};
        }
    }
}

KeyRange KeyTable::find(uintptr_t address, size_t bytes) noexcept {
    if (const KeyRange known = search(address, bytes)) return known;
    const Extent buffer{address, address + std::max<size_t>(bytes, 1)};
    if (buffer.end < buffer.start) return {};
    if (const Port* port = Port::of(rte_eth_devices[port_id_])) {
        return port->keys().register_buffer(buffer);
    }
    return ask_to_register(port_id_, buffer) ? search(address, bytes) : KeyRange{};
}

KeyTableWriter::KeyTableWriter(KeyTable& table, uint16_t port_id) : table_(table) {
    table_.port_id_ = port_id;
}

KeyTableWriter::~KeyTableWriter() {
    erase({0, UINTPTR_MAX});
    table_.ranges_ = nullptr;
}

size_t KeyTableWriter::wanted_capacity() const {
    // An insert in the middle of a range adds two.
    return table_.count_ + 2 <= capacity_ ? 0 : std::max<size_t>(16, 2 * capacity_);
}

void KeyTableWriter::grow(SharedPtr<KeyRange>& array, size_t capacity) {
    if (capacity <= capacity_) return;
    arrays_.push_back(std::move(array));
    std::copy_n(table_.ranges_.load(), table_.count_.load(), arrays_.back().get());
    table_.ranges_ = arrays_.back().get();
    capacity_ = capacity;
}

void KeyTableWriter::insert(KeyRange range) noexcept {
    replace({range.start, range.start + range.length}, range);
}

void KeyTableWriter::erase(Extent memory) noexcept {
    replace(memory, {});
    ++table_.generation_;
}

void KeyTableWriter::erase_key(Be32 lkey) noexcept {
    edit([&](KeyRange* ranges, size_t count) {
        const auto has_key = [&](const KeyRange& range) { return range.lkey == lkey; };
        return std::remove_if(ranges, ranges + count, has_key) - ranges;
    });
    ++table_.generation_;
}

template <class Change>
void KeyTableWriter::edit(Change change) noexcept {
    ++table_.sequence_;
    std::atomic_thread_fence(std::memory_order_release);
    table_.count_ = uint32_t(change(table_.ranges_.load(), table_.count_.load()));
    ++table_.sequence_;
}

void KeyTableWriter::replace(Extent memory, KeyRange added) noexcept {
    if (capacity_ == 0) return;
    edit([&](KeyRange* ranges, size_t count) {
        KeyRange* const end = ranges + count;
        KeyRange* const first = first_ending_after(ranges, count, memory.start);
        KeyRange* const last =
            std::find_if(first, end, [&](KeyRange range) { return range.start >= memory.end; });

        // What does not fit is left out: MemoryKeys puts it back when it is next needed.
        const size_t untouched = count - (last - first);
        std::array<KeyRange, 3> pieces;
        size_t used = 0;
        const auto keep = [&](uintptr_t from, uintptr_t to, Be32 lkey) {
            if (from < to && untouched + used < capacity_) pieces[used++] = {from, to - from, lkey};
        };
        if (first != last) keep(first->start, memory.start, first->lkey);
        keep(added.start, added.start + added.length, added.lkey);
        if (first != last) keep(memory.end, last[-1].start + last[-1].length, last[-1].lkey);

        std::memmove(first + used, last, (end - last) * sizeof(KeyRange));
        std::copy_n(pieces.begin(), used, first);
        return untouched + used;
    });
}

}  // namespace strider
