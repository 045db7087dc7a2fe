# SPDX-License-Identifier: BSD-3-Clause
driver_sources += files(
    'buffers.cpp',
    'burst.cpp',
    'decoder.cpp',
    'ethdev_ops.cpp',
    'interrupts.cpp',
    'layout.cpp',
    'mbuf_ring.cpp',
    'queue.cpp',
    'queue_control.cpp',
    'receiver.cpp',
    'stride_memory.cpp',
    'stride_ring.cpp',
    'work_queue.cpp',
)
