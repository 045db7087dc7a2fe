// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/device/rss.h"

#include <rdma/mlx5-abi.h>

#include <bit>

#include "app/sim/device/bytes.h"

namespace strider::sim {
namespace {

class Toeplitz {
public:
    explicit Toeplitz(const uint8_t* key) : key_(key) {}

    // `pair` is a source field and a destination field. Bits 0 and 1 of `wanted` pick them.
    void add_pair(Frame pair, uint64_t wanted) {
        if ((wanted & 1) != 0) add(pair.first(pair.size() / 2));
        if ((wanted & 2) != 0) add(pair.last(pair.size() / 2));
    }
    [[nodiscard]] uint32_t value() const { return value_; }

private:
    void add(Frame bytes) {
        for (const uint8_t byte : bytes) {
            const uint64_t window = uint64_t{load32(key_)} << 8 | key_[4];
            for (unsigned bits = byte; bits != 0; bits &= bits - 1) {
                value_ ^= static_cast<uint32_t>(window >> (std::countr_zero(bits) + 1));
            }
            ++key_;
        }
    }

    const uint8_t* key_;
    uint32_t value_ = 0;
};

}  // namespace

RssHash rss_hash(const RssConfig& config, Frame frame, const Headers& headers) {
    const Layer& layer = (config.fields & MLX5_RX_HASH_INNER) != 0 ? headers.inner : headers.outer;
    const bool ipv4 = layer.ip_version == 4;
    const bool tcp = layer.transport == Transport::kTcp;
    const auto pair_at = [&](uint64_t source_bit) { return config.fields / source_bit & 3; };
    if (layer.ip_version == 0 || pair_at(ipv4 ? MLX5_RX_HASH_SRC_IPV6 : MLX5_RX_HASH_SRC_IPV4) != 0)
        return {};

    Toeplitz toeplitz(config.key.data());
    uint8_t type = 0;
    if (const uint64_t wanted = pair_at(ipv4 ? MLX5_RX_HASH_SRC_IPV4 : MLX5_RX_HASH_SRC_IPV6);
        wanted != 0) {
        toeplitz.add_pair(ip_addresses(frame, layer), wanted);
        type |= (ipv4 ? 1 : 2) << 2;
    }
    const uint64_t ports = pair_at(tcp ? MLX5_RX_HASH_SRC_PORT_TCP : MLX5_RX_HASH_SRC_PORT_UDP);
    if (layer.transport != Transport::kNone && ports != 0) {
        toeplitz.add_pair(frame.subspan(layer.l4, 4), ports);
        type |= (tcp ? 1 : 2) << 6;
    }
    return {toeplitz.value(), type};
}

}  // namespace strider::sim
