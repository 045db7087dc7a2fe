# SPDX-License-Identifier: BSD-3-Clause
# Instrumented code is no longer what users run.
if get_option('driver') and get_option('b_sanitize') == 'none'
    probes = static_library('barrier_probes', 'barrier_probes.cpp', dependencies: rings_dep)
    test(
        'barriers', python,
        args: [pytest_args, '--junitxml=' + results_folder / 'barriers.xml', files('test_barriers.py')],
        env: {
            'OBJDUMP': find_program('objdump').full_path(),
            'MACHINE': host_machine.cpu_family(),
            'PROBES': probes.full_path(),
            'DRIVER': strider_libs.get_shared_lib().full_path(),
        },
        depends: [probes, strider_libs],
        timeout: 300,
    )
endif
