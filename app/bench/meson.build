# SPDX-License-Identifier: BSD-3-Clause
# What runs for every packet. The rest spends longer compiling than running.
bench_loops = static_library(
    'bench_loops',
    'bare_workloads.cpp',
    'cable.cpp',
    'meter.cpp',
    'model_wire.cpp',
    'traffic.cpp',
    'verbs_workload.cpp',
    'workload.cpp',
    dependencies: [common_dep, dpdk_dep, sim_dep, fmt_dep],
)

bench_program = {
    'sources': files(
        'callgrind.cpp',
        'contender.cpp',
        'figures.cpp',
        'main.cpp',
        'options.cpp',
        'passes.cpp',
        'port.cpp',
        'report.cpp',
        'rows.cpp',
        'targets.cpp',
    ),
    'cpp_args': '-DALLOW_EXPERIMENTAL_API',
    'link_with': bench_loops,
    'dependencies': [common_dep, strider_dep, sim_dep, fmt_dep, jansson_dep],
    'override_options': ['optimization=0'],
}
