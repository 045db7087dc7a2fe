# SPDX-License-Identifier: BSD-3-Clause
"""Runs under strider-sim, and prints as JSON what librdmacm and libc say about ib0's subnet."""

import ctypes
import json
import os
import socket
import struct
import subprocess

RDMA_PS_IPOIB = 2
# Offsets in struct rdma_cm_id, struct ibv_sa_path_rec and struct rdma_cm_event, on LP64.
ID_PATH, ID_EVENT = 328, 352
PATH_DLID, PATH_SL = 32, 56
EVENT_GID, EVENT_QKEY = 40, 76

rdmacm = ctypes.CDLL("librdmacm.so.1", use_errno=True)


def call(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(os.strerror(ctypes.get_errno()))


def read(address, layout):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))[0]


def socket_address(text):
    if ":" in text:
        return struct.pack("=H6x16s4x", socket.AF_INET6, socket.inet_pton(socket.AF_INET6, text))
    return struct.pack("=H2x4s8x", socket.AF_INET, socket.inet_aton(text))


def new_identifier():
    identifier = ctypes.c_void_p()
    call(rdmacm.rdma_create_id, None, ctypes.byref(identifier), None, RDMA_PS_IPOIB)
    return identifier


def path_to(text):
    identifier = new_identifier()
    try:
        call(rdmacm.rdma_resolve_addr, identifier, None, socket_address(text), 1000)
    except OSError as error:
        return str(error)
    call(rdmacm.rdma_resolve_route, identifier, 1000)
    path = read(identifier.value + ID_PATH, "P")
    return [read(path + PATH_DLID, ">H"), read(path + PATH_SL, "B")]


def group(text):
    identifier = new_identifier()
    call(rdmacm.rdma_bind_addr, identifier, socket_address("192.168.56.24"))
    call(rdmacm.rdma_join_multicast, identifier, socket_address(text), None)
    event = read(identifier.value + ID_EVENT, "P")
    return {"gid": read(event + EVENT_GID, "16s").hex(), "qkey": read(event + EVENT_QKEY, "I")}


def neighbours():
    table = json.loads(subprocess.check_output(["ip", "-j", "neighbour", "show", "dev", "ib0"]))
    return {entry["dst"]: entry["lladdr"][:11] for entry in table}


def interface_names():
    libc, head = ctypes.CDLL(None), ctypes.c_void_p()
    call(libc.getifaddrs, ctypes.byref(head))
    entry, names = head.value, []
    while entry:
        names.append(ctypes.string_at(read(entry + 8, "P")).decode())
        entry = read(entry, "P")
    libc.freeifaddrs(head)
    return names


print(json.dumps({
    "paths": {text: path_to(text) for text in ["192.168.56.99", "fd00::25", "192.168.56.98"]},
    "neighbours": neighbours(),
    "group": group("225.2.3.4"),
    "getifaddrs": interface_names(),
}))
