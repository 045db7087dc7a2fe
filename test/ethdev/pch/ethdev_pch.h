// SPDX-License-Identifier: BSD-3-Clause
// Precompiled, since reading these takes most of a test's build time.
#include <gmock/gmock.h>
#include <rte_ethdev.h>
#include <rte_flow.h>

#include <random>
