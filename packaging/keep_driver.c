// SPDX-License-Identifier: BSD-3-Clause
// No application refers to a driver by name, so a linker would drop the library as not needed.
// This object, which strider.pc pulls in, is the reference.
extern int strider_probe(void* device);

// Weak, because Meson copies the object into each static library that depends on strider.
__attribute__((weak)) int (*const strider_keep_driver)(void*) = strider_probe;
