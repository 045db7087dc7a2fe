# SPDX-License-Identifier: BSD-3-Clause
ethdev_suites += {'soak': files('soak_test.cpp')}
