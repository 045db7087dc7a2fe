# SPDX-License-Identifier: BSD-3-Clause
sim_uverbs_sources = files(
    'cq_commands.cpp',
    'device_commands.cpp',
    'file.cpp',
    'flow_commands.cpp',
    'flow_specs.cpp',
    'memory_commands.cpp',
    'qp_commands.cpp',
    'qp_state_commands.cpp',
    'wq_commands.cpp',
)
