// SPDX-License-Identifier: BSD-3-Clause
// Checks four packets and writes their pointer segments at a time. Each half of a vector holds two
// 64-bit words of one mbuf.
#pragma once

#include <immintrin.h>

#include "drivers/net/strider/tx/run.h"

namespace strider {

class PointersAvx2 {
public:
    // Takes groups of four for as long as every packet belongs to the run and to the last key.
    [[gnu::target("avx2")]] static std::byte* write(Run& run, std::byte* at, size_t most) {
        const KeyRange& key = run.queue.keys.last;
        const uint64_t longest = kShortestFrame + run.length_span;
        if (most < kGroup || key.length < longest) return at;

        // A packet that starts within one frame of the key's end is left to the scalar loop.
        const uint64_t key_word = uint64_t{key.lkey.host()} << 32;
        const __m256i keys = words(0, key_word);
        const __m256i lowest = words(key.start ^ kSign, (key_word | kShortestFrame) ^ kSign);
        const __m256i spans = words((key.length - longest) ^ kSign, run.length_span ^ kSign);
        const __m256i expected = words(kOneReference | kOneSegment, run.queue.kind.flags);
        const __m256i must_match = words(kSegmentsField, run.queue.kind.mask);
        const __m256i pool = words(0, reinterpret_cast<uintptr_t>(run.pool));

        __m256i sums{}, state_differences{}, pool_differences{};
        size_t done = 0;
        for (; done + kGroup <= most; done += kGroup) {
            const Pair front = load_pair(run.next + done, keys);
            const Pair back = load_pair(run.next + done + 2, keys);
            const __m256i differences = (front.state ^ expected) | (back.state ^ expected);
            const __m256i outside =
                (front.segments - lowest > spans) | (back.segments - lowest > spans);
            const __m256i unfit = (differences & must_match) | outside;
            if (!_mm256_testz_si256(unfit, unfit)) [[unlikely]]
                break;

            store(at + done * kUnitBytes, to_wire(front.segments));
            store(at + (done + 2) * kUnitBytes, to_wire(back.segments));
            store(run.held + done, _mm256_loadu_si256(reinterpret_cast<__m256i*>(run.next + done)));
            sums += front.segments + back.segments;
            state_differences |= differences;
            pool_differences |= (front.pool ^ pool) | (back.pool ^ pool);
        }

        const __m256i irregular = (state_differences & words(kReferencesField, kAttachedFlags)) |
                                  (pool_differences & words(0, ~0ULL));
        run.irregular |= !_mm256_testz_si256(irregular, irregular);
        run.bytes += static_cast<uint32_t>(sums[1] + sums[3]);
        run.next += done;
        run.held += done;
        return at + done * kUnitBytes;
    }

private:
    static constexpr size_t kGroup = 4;
    static constexpr uint64_t kSign = 1ULL << 63;  // makes a signed comparison an unsigned one

    static constexpr size_t kStateAt = offsetof(rte_mbuf, data_off);
    static constexpr uint64_t kOneReference = 1ULL << 16, kReferencesField = 0xffffULL << 16;
    static constexpr uint64_t kOneSegment = 1ULL << 32, kSegmentsField = 0xffffULL << 32;
    static_assert(offsetof(rte_mbuf, refcnt) == kStateAt + 2 &&
                  offsetof(rte_mbuf, nb_segs) == kStateAt + 4 &&
                  offsetof(rte_mbuf, ol_flags) == kStateAt + 8);

    struct Pair {
        __m256i segments;  // address; length and key. In host order
        __m256i state;     // data_off, refcnt, nb_segs and port; ol_flags
        __m256i pool;      // unused; pool
    };

    [[gnu::target("avx2")]] static __m256i words(uint64_t first, uint64_t second) {
        return _mm256_broadcastsi128_si256(_mm_set_epi64x(second, first));
    }

    [[gnu::target("avx2")]] static void store(void* at, __m256i value) {
        _mm256_storeu_si256(static_cast<__m256i*>(at), value);
    }

    [[gnu::target("avx2")]] static Pair load_pair(rte_mbuf* const* packets, __m256i keys) {
        const auto* low = reinterpret_cast<const std::byte*>(packets[0]);
        const auto* high = reinterpret_cast<const std::byte*>(packets[1]);
        constexpr int kSecondWords = 0xcc;
        const __m256i state = halves(low, high, kStateAt);
        const __m256i lengths = halves(low, high, offsetof(rte_mbuf, data_len) - 8);
        const __m256i buffers = halves(low, high, offsetof(rte_mbuf, buf_addr));
        const __m256i offset_length =
            _mm256_blend_epi32(state, lengths, kSecondWords) & _mm256_set1_epi64x(0xffff);
        return {_mm256_blend_epi32(buffers, keys, kSecondWords) + offset_length, state,
                halves(low, high, offsetof(rte_mbuf, pool) - 8)};
    }

    [[gnu::target("avx2")]] static __m256i halves(const std::byte* low, const std::byte* high,
                                                  size_t offset) {
        return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high + offset),
                                   reinterpret_cast<const __m128i*>(low + offset));
    }

    [[gnu::target("avx2")]] static __m256i to_wire(__m256i segments) {
        return _mm256_shuffle_epi8(
            segments, _mm256_setr_epi8(11, 10, 9, 8, 15, 14, 13, 12, 7, 6, 5, 4, 3, 2, 1, 0,  //
                                       11, 10, 9, 8, 15, 14, 13, 12, 7, 6, 5, 4, 3, 2, 1, 0));
    }
};

}  // namespace strider
