# SPDX-License-Identifier: BSD-3-Clause
ethdev_suites += {
    'flow': files('changes_test.cpp', 'filters_test.cpp', 'rules_test.cpp', 'steering_test.cpp'),
}
