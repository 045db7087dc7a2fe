// SPDX-License-Identifier: BSD-3-Clause
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "test/unit/junk_completions_property.h"

namespace strider::test {

TEST(JunkCompletions, NeverLeadTheDriverOutOfItsOwnMemory) {
    JunkOutcome total{};
    std::vector<uint8_t> script(20'000);
    for (uint32_t seed = 0; seed < 150; ++seed) {
        std::generate(script.begin(), script.end(), std::mt19937(seed));
        JunkOutcome outcome{};
        ASSERT_NO_THROW(outcome = receive_junk_completions(script)) << "seed " << seed;
        total.packets += outcome.packets;
        total.repairs += outcome.repairs;
    }
    // The scripts reach both the packet paths and the failures.
    EXPECT_GT(total.packets, 25'000U);
    EXPECT_GT(total.repairs, 500U);
}

}  // namespace strider::test
