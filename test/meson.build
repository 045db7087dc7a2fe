# SPDX-License-Identifier: BSD-3-Clause
gtest_dep = [dependency('gtest'), dependency('gmock')]
gtest_main_dep = [gtest_dep, dependency('gtest_main')]

# Tests spend longer compiling than running.
test_options = ['optimization=0']
results_folder = meson.project_build_root() / 'results'
python = find_program('/usr/bin/python3', 'python3')  # the one that has the distribution's modules
pytest_args = ['-B', '-m', 'pytest', '-q', '-p', 'no:cacheprovider']
test_env = {
    'STRIDER_BUILD': meson.project_build_root(),
    'GTEST_OUTPUT': 'xml:' + results_folder + '/',
}

subdir('support')
subdir('unit')
subdir('arch')
if get_option('driver')
    subdir('fuzz')
endif
if get_option('tools')
    subdir('model')
endif
if get_option('driver') and get_option('tools')
    subdir('builder')
    subdir('ethdev')
    subdir('e2e')
endif
