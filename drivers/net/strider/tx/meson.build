# SPDX-License-Identifier: BSD-3-Clause
control_sources += files(
    'queue_owner.cpp',
    'send_objects.cpp',
    'settings.cpp',
    'transmitter.cpp',
    'wqe_summary.cpp',
)
driver_sources += files(
    'burst.cpp',
    'general_send.cpp',
    'habits.cpp',
    'held_mbufs.cpp',
    'mapped_registers.cpp',
    'packet_plan.cpp',
    'tx_ops.cpp',
)
