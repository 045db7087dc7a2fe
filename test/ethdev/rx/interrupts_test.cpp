// SPDX-License-Identifier: BSD-3-Clause
// Rx interrupts: what wakes an application that sleeps, and what does not.
#include "test/ethdev/rx/rings.h"

namespace strider::test {
namespace {

class RxInterrupts : public EachRing {
protected:
    static void start_watched(TestPort& port) {
        port.tx_queues = 0;
        port.conf.intr_conf.rxq = 1;
        port.start();
        port.watch_interrupt();
    }

    // Polls only when it is woken, until the queue has been quiet for a few of the driver's ticks.
    static void sleep_until_quiet(const TestPort& port) {
        EXPECT_TRUE(eventually([&] {
            REQUIRE(rte_eth_dev_rx_intr_enable(port.id, 0));
            if (!interrupted(50)) return true;
            REQUIRE(rte_eth_dev_rx_intr_disable(port.id, 0));
            port.receive();
            return false;
        }));
    }
};
INSTANTIATE_TEST_SUITE_P(, RxInterrupts, kBothRings);

TEST_P(RxInterrupts, ComeOnceForEachArming) {
    TestPort& port = probe_ring();
    start_watched(port);
    for (int round = 0; round < 10; ++round) {
        if (round == 6) {
            port.control("fail cq");
            receive_until_recovery(port, 1);
        }
        REQUIRE(rte_eth_dev_rx_intr_enable(port.id, 0));
        ASSERT_FALSE(interrupted(round % 6 == 0 ? 50 : 0));
        expect_passes(port, make_frames(10));
        ASSERT_TRUE(interrupted());
        REQUIRE(rte_eth_dev_rx_intr_disable(port.id, 0));
        expect_passes(port, make_frames(10));
        ASSERT_FALSE(interrupted());
    }
}

TEST_P(RxInterrupts, WakeASleeperWhoseQueueHasFailed) {
    TestPort& port = probe_ring();
    start_watched(port);
    uint64_t recoveries = 0;
    for (const char* verb : {"fail cq", "fail wq"}) {
        SCOPED_TRACE(verb);
        REQUIRE(rte_eth_dev_rx_intr_enable(port.id, 0));
        port.control(verb);
        ++recoveries;
        ASSERT_TRUE(eventually([&] {
            sleep_until_quiet(port);
            return port.xstat("rx_recoveries") == recoveries;
        }));
        const Frames frames = make_frames(10);
        port.arrive(frames);
        EXPECT_TRUE(interrupted());
        EXPECT_EQ(port.receive_frames(), frames);
    }
}

TEST_P(RxInterrupts, WakeASleeperWhosePoolRanDry) {
    TestPort& port = probe_ring();
    port.rx_descriptors = 128;
    port.pool = make_pool(255);
    start_watched(port);
    Mbufs taken = exhaust(port.pool);
    port.arrive(make_frames(128));
    port.receive();
    taken.clear();

    REQUIRE(rte_eth_dev_rx_intr_enable(port.id, 0));
    ASSERT_TRUE(eventually([] { return interrupted(); }));
    port.receive();
    sleep_until_quiet(port);
    expect_passes(port, make_frames(100));
    EXPECT_TRUE(interrupted());
}

}  // namespace
}  // namespace strider::test
