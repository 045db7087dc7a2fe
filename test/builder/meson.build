# SPDX-License-Identifier: BSD-3-Clause
oracle = executable(
    'test_builder', 'oracle_test.cpp', 'underlay_test.cpp',
    dependencies: [common_dep, gtest_main_dep, sim_dep, support_dep],
    override_options: test_options,
)
test('builder', sim_exe, args: ['--', oracle], env: test_env, timeout: 300)

example_source = custom_target(
    input: '../../doc/builder.md',
    output: 'builder_example.cpp',
    command: ['sed', '-n', '/^```cpp$/,/^```$/{//!p;/^```$/q}', '@INPUT@'],
    capture: true,
)
example = executable('builder_example', example_source, dependencies: rings_dep)
test('builder_example', sim_exe, args: ['--trap-uar', '--', example], timeout: 300)
