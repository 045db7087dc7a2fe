# SPDX-License-Identifier: BSD-3-Clause
frames_lib = static_library(
    'frames', 'frames.cpp',
    include_directories: root_include,
    build_by_default: false,
)
frames_dep = declare_dependency(include_directories: root_include, link_with: frames_lib)
