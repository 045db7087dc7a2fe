# SPDX-License-Identifier: BSD-3-Clause
if get_option('driver')
    subdir('info')
endif
