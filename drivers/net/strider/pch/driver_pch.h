// SPDX-License-Identifier: BSD-3-Clause
// Precompiled, since reading these takes most of the build. Files still include what they use.
#include <ethdev_driver.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>
