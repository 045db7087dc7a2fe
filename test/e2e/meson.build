# SPDX-License-Identifier: BSD-3-Clause
# Each test_NAME.py. By hand: /usr/bin/python3 -m pytest test/e2e/test_NAME.py
e2e_suites = [
    'applications',
    'info',
    'stock',
]

# Debian's own, since the first python3 on PATH may lack its modules.
python = find_program('/usr/bin/python3', required: false, disabler: true)
foreach name : e2e_suites
    test(
        'e2e_' + name, python,
        args: [
            '-B', '-m', 'pytest', '-q', '-p', 'no:cacheprovider', files(f'test_@name@.py'),
            '--junitxml', meson.project_build_root() / f'results/e2e_@name@.xml',
        ],
        env: test_env,
        timeout: 600,
    )
endforeach
