# SPDX-License-Identifier: BSD-3-Clause
support_dep = frames_dep
