# SPDX-License-Identifier: BSD-3-Clause
# How applications and DPDK's own tools find the driver.
keep_lib = static_library('strider_keep', 'keep_driver.c', install: true)
strider_dep = declare_dependency(
    link_whole: keep_lib,
    link_with: strider_libs.get_shared_lib(),
    dependencies: dpdk_dep,
)
meson.override_dependency('strider', strider_dep)

# EAL loads whatever is in its driver folder. Another prefix gets a folder of its own, for -d.
libdir = get_option('prefix') / get_option('libdir')
plugin_folder = cpp.get_define('RTE_EAL_PMD_PATH', dependencies: dpdk_dep).strip('"')
if not plugin_folder.startswith(get_option('prefix') / '')
    plugin_folder = libdir / 'dpdk' / plugin_folder.split('/')[-1]
endif
install_symlink(
    'librte_net_strider.so',
    install_dir: plugin_folder,
    pointing_to: run_command(
        'realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to', plugin_folder,
        libdir / 'librte_net_strider.so', check: true,
    ).stdout().strip(),
)

# Two files, because with --static the archive must come before the shared library that it replaces.
pkgconfig = import('pkgconfig')
pkgconfig.generate(
    name: 'strider-libs',
    description: 'Part of strider.pc; not for direct use',
    libraries: ['-L${libdir}', '-Wl,--as-needed', '-lrte_net_strider'],
)
pkgconfig.generate(
    name: 'strider',
    description: 'DPDK poll-mode driver for NVIDIA ConnectX NICs',
    requires: ['strider-libs', 'libdpdk'],
    requires_private: ['libmlx5', 'libibverbs', 'librdmacm', 'libmnl'],
    libraries: ['-L${libdir}', '-Wl,--undefined=strider_keep_driver', '-lstrider_keep'],
    libraries_private: ['-l:librte_net_strider.a', '-lstdc++', '-lm'],
)
pkgconfig.generate(
    name: 'strider-builder',
    description: 'C++20 headers that build WQEs for a raw-packet or underlay QP, without DPDK',
    requires: ['libmlx5', 'libibverbs'],
)
