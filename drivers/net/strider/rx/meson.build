# SPDX-License-Identifier: BSD-3-Clause
driver_sources += files(
)
