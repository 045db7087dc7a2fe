# SPDX-License-Identifier: BSD-3-Clause
# Each test_NAME.py. By hand: /usr/bin/python3 -m pytest test/e2e/test_NAME.py
e2e_suites = [
    'applications',
    'bench',
    'captures',
    'demo',
    'example',
    'dts',
    'flow_peer',
    'info',
    'secondary',
    'sim',
    'ipoib',
    'stock',
    'tx_linux',
]
# An instrumented build is not one to install.
if get_option('b_sanitize') == 'none' and get_option('prefix') == '/usr'
    e2e_suites += 'install'
endif

foreach name : e2e_suites
    test(
        'e2e_' + name, python,
        args: [pytest_args, f'--junitxml=@results_folder@/e2e_@name@.xml', files(f'test_@name@.py')],
        # Under a sanitizer: the stock programs' leaks are not ours to mend.
        env: test_env + {'ASAN_OPTIONS': 'detect_leaks=0'},
        timeout: 1200,
    )
endforeach
