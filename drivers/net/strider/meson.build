# SPDX-License-Identifier: BSD-3-Clause
subdir('sdk')

driver_sources = files(
    'control_thread.cpp',
    'devargs.cpp',
    'device.cpp',
    'events.cpp',
    'hardware_counters.cpp',
    'lifecycle.cpp',
    'link.cpp',
    'log.cpp',
    'memory/extent.cpp',
    'memory/key_table.cpp',
    'memory/keys.cpp',
    'ops.cpp',
    'port.cpp',
    'register.c',
    'secondary.cpp',
    'statistics.cpp',
)
subdir('flow')
subdir('rx')
subdir('tx')

driver_deps = [common_dep, dpdk_sdk_dep, rdmacm_dep, threads_dep]
driver_objects = static_library(
    'strider_objects', driver_sources,
    # DPDK's baseline -march implies tuning for a CPU on which wide loads had to be split.
    # GCC also packs neighbouring scalar stores into vectors, which takes more instructions.
    cpp_args: ['-mtune=generic', '-fno-tree-slp-vectorize'],
    dependencies: driver_deps,
    gnu_symbol_visibility: 'inlineshidden',
)
# For tests that look inside the driver.
driver_internals_dep = declare_dependency(link_with: driver_objects, dependencies: driver_deps)
