// SPDX-License-Identifier: BSD-3-Clause
// Fails each kernel command and each allocation of probe, configure and start in turn.
#include <dlfcn.h>
#include <link.h>
#include <rte_malloc.h>

#include <cstring>

#include "test/ethdev/harness.h"
#include "test/support/next_definition.h"

namespace {

// The allocation of the driver's that takes this to 0 fails.
thread_local long allocations_until_failure = 0;

bool allocation_fails(void* caller) {
    dl_find_object library;
    return allocations_until_failure > 0 && _dl_find_object(caller, &library) == 0 &&
           std::strstr(library.dlfo_link_map->l_name, "librte_net_strider") != nullptr &&
           --allocations_until_failure == 0;
}

// The driver tries any socket after its own, so both tries of one allocation fail.
thread_local bool socket_allocation_failed = false;

}  // namespace

void* operator new(size_t bytes) {  // NOLINT(misc-new-delete-overloads): it only forwards
    static auto* const allocate = next_definition<void*(size_t)>("_Znwm");
    if (allocation_fails(__builtin_return_address(0))) throw std::bad_alloc();
    return allocate(bytes);
}

void* rte_zmalloc_socket(const char* type, size_t size, unsigned align, int socket) {
    static auto* const allocate =
        next_definition<void*(const char*, size_t, unsigned, int)>("rte_zmalloc_socket");
    if (std::exchange(socket_allocation_failed, false)) return nullptr;
    socket_allocation_failed = allocation_fails(__builtin_return_address(0));
    return socket_allocation_failed ? nullptr : allocate(type, size, align, socket);
}

namespace strider::test {
namespace {

class Failure : public PortTestWith<const char*> {
protected:
    // Runs the steps from probe to start. One may fail, with a reason, and must then work at once.
    // `arm` sets a fault off, and `disarm` withdraws it and tells whether it had struck.
    void survive(const std::function<void()>& arm, const std::function<bool()>& disarm) {
        rte_mempool* pool = default_pool();
        uint16_t id = 0;
        const rte_eth_conf conf{.rxmode = {.mq_mode = RTE_ETH_MQ_RX_RSS},
                                .rx_adv_conf = {.rss_conf = {.rss_hf = RTE_ETH_RSS_IPV4}}};
        const std::function<int()> steps[] = {
            [&] { return try_probe(std::string("ibdev=mlx5_0,") + GetParam()); },
            [&] { return rte_eth_dev_get_port_by_name(kTrialName, &id); },
            [&] { return rte_eth_dev_configure(id, 2, 2, &conf); },
            [&] { return rte_eth_rx_queue_setup(id, 0, 128, SOCKET_ID_ANY, nullptr, pool); },
            [&] { return rte_eth_rx_queue_setup(id, 1, 128, SOCKET_ID_ANY, nullptr, pool); },
            [&] { return rte_eth_tx_queue_setup(id, 0, 128, SOCKET_ID_ANY, nullptr); },
            [&] { return rte_eth_tx_queue_setup(id, 1, 128, SOCKET_ID_ANY, nullptr); },
            [&] { return rte_eth_dev_start(id); },
        };
        arm();
        bool failed = false;
        for (const auto& step : steps) {
            if (step() == 0) continue;
            ASSERT_FALSE(std::exchange(failed, true)) << take_log();
            ++refusals;
            EXPECT_THAT(take_log(), testing::ContainsRegex("strider: [a-z_]+: .*(cannot|memory)"));
            ASSERT_EQ(step(), 0) << take_log();
        }
        struck = disarm();

        TestPort port("mlx5_0", kTrialName, pool);
        port.arrive({make_frame()});
        for (const uint16_t queue : {0, 1}) port.send(port.receive(queue), queue);
        EXPECT_EQ(port.take_sent(), Frames{make_frame()});
        port.close();
        EXPECT_EQ(port.model_counter("live_objects"), 0U);
        EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
        take_log();
    }

    bool struck = true;
    int refusals = 0;
};

TEST_P(Failure, OfEachKernelCommand) {
    for (uint64_t nth = 1; struck && !HasFailure(); ++nth) {
        SCOPED_TRACE(nth);
        const uint64_t fatal = strider_sim_counter("mlx5_0", "commands") + nth;
        const auto set = [](uint64_t command) {
            REQUIRE(
                strider_sim_tune("mlx5_0", ("fail_command=" + std::to_string(command)).c_str()));
        };
        survive([&] { set(fatal); },
                [&] { return set(0), strider_sim_counter("mlx5_0", "commands") >= fatal; });
    }
    EXPECT_GT(refusals, 20);
}

TEST_P(Failure, OfEachAllocation) {
    for (long nth = 1; struck && !HasFailure(); ++nth) {
        SCOPED_TRACE(nth);
        survive([&] { allocations_until_failure = nth; },
                [] { return std::exchange(allocations_until_failure, 0) == 0; });
    }
    EXPECT_GT(refusals, 50);
}

INSTANTIATE_TEST_SUITE_P(Port, Failure, testing::Values("", "mprq_en=1"));

}  // namespace
}  // namespace strider::test
