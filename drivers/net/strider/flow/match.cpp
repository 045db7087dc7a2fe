// SPDX-License-Identifier: BSD-3-Clause
#include "drivers/net/strider/flow/match.h"

#include <endian.h>
#include <net/ethernet.h>

#include <cstring>
#include <string_view>

namespace strider {
namespace {

// No field of up to 32 bits crosses a 32-bit word.
constexpr size_t word_of(Field field) {
    return field.offset / 32 * sizeof(uint32_t);
}
constexpr unsigned shift_of(Field field) {
    return 32 - field.offset % 32 - field.width;
}
constexpr uint32_t ones_of(Field field) {
    return ~0U >> (32 - field.width);
}

uint32_t load_word(const Match::Bytes& bytes, Field field) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[word_of(field)], sizeof word);
    return be32toh(word);
}

}  // namespace

uint32_t Match::read(const Bytes& bytes, Field field) {
    return load_word(bytes, field) >> shift_of(field) & ones_of(field);
}

void Match::write(Bytes& bytes, Field field, uint32_t bits) {
    const uint32_t others = load_word(bytes, field) & ~(ones_of(field) << shift_of(field));
    const uint32_t word = htobe32(others | bits << shift_of(field));
    std::memcpy(&bytes[word_of(field)], &word, sizeof word);
}

bool Match::add(Field field, uint32_t value, uint32_t mask) {
    mask &= ones_of(field);
    if (((read(value_, field) ^ value) & read(mask_, field) & mask) != 0) return false;
    write(value_, field, read(value_, field) | (value & mask));
    write(mask_, field, read(mask_, field) | mask);
    return true;
}

bool Match::is(Field field, uint32_t value) const {
    return read(mask_, field) == ones_of(field) && read(value_, field) == value;
}

bool Match::add_bytes(Field field, const void* value, const void* mask) {
    for (uint16_t i = 0; i < field.width / 8; ++i) {
        const Field byte{static_cast<uint16_t>(field.offset + 8 * i), 8};
        if (!add(byte, static_cast<const uint8_t*>(value)[i], static_cast<const uint8_t*>(mask)[i]))
            return false;
    }
    return true;
}

void Match::copy_bytes(Field field, void* value, void* mask) const {
    std::memcpy(value, &value_[field.offset / 8], field.width / 8);
    std::memcpy(mask, &mask_[field.offset / 8], field.width / 8);
}

bool Match::add_ether_type(Headers headers, uint16_t value, uint16_t mask) {
    if (mask == 0xffff && value == ETHERTYPE_IP) return add_ip_version(headers, 4);
    if (mask == 0xffff && value == ETHERTYPE_IPV6) return add_ip_version(headers, 6);
    return add(field::kEtherType.in(headers), value, mask);
}

bool Match::add_ip_version(Headers headers, unsigned version) {
    const Field type = field::kEtherType.in(headers);
    if (!add(type, version == 4 ? ETHERTYPE_IP : ETHERTYPE_IPV6)) return false;
    write(value_, type, 0);
    write(mask_, type, 0);
    return add(field::kIpVersion.in(headers), version);
}

size_t Match::hash() const {
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(this), sizeof *this});
}

}  // namespace strider
