# SPDX-License-Identifier: BSD-3-Clause
subdir('sdk')

driver_sources = files(
    'log.cpp',
)
subdir('flow')
subdir('rx')
subdir('tx')

driver_objects = static_library(
    'strider_objects', driver_sources,
    dependencies: [common_dep, dpdk_sdk_dep, rdmacm_dep, threads_dep],
    gnu_symbol_visibility: 'inlineshidden',
)
# For tests that look inside the driver.
driver_internals_dep = declare_dependency(
    link_with: driver_objects,
    dependencies: [common_dep, dpdk_sdk_dep, rdmacm_dep, threads_dep],
)
