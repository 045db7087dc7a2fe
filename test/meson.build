# SPDX-License-Identifier: BSD-3-Clause
gtest_dep = [dependency('gtest'), dependency('gmock')]
gtest_main_dep = [gtest_dep, dependency('gtest_main')]

# Tests spend longer compiling than running.
test_options = ['optimization=0']
test_env = {
    'STRIDER_BUILD': meson.project_build_root(),
    'STRIDER_SOURCE': meson.project_source_root(),
    'GTEST_OUTPUT': 'xml:' + meson.project_build_root() / 'results/',
    'STRIDER_CAPTURES': meson.project_source_root() / '../shared/captures',
}

subdir('support')
subdir('unit')
if is_variable('sim_dep')
    subdir('ethdev')
    subdir('e2e')
endif
