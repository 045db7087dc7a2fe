// SPDX-License-Identifier: BSD-3-Clause
// No application refers to a driver by name, so a linker would drop the library as not needed.
// This object, which strider.pc pulls in, is the reference.
extern int strider_probe(void* device);

int (*const strider_keep_driver)(void*) = strider_probe;
