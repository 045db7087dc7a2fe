# SPDX-License-Identifier: BSD-3-Clause
support_dep = declare_dependency(
    include_directories: root_include,
    link_with: static_library('test_support', 'frames.cpp', include_directories: root_include),
)
