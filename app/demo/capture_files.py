# SPDX-License-Identifier: BSD-3-Clause
"""Reads any capture that libpcap can, and writes plain pcap."""

import ctypes
import ctypes.util
import os
import struct
from pathlib import Path

ETHERNET = 1
END_OF_FILE = -2


class DemoError(Exception):
    """Something to tell the user in one line."""


class RecordHeader(ctypes.Structure):
    _fields_ = [("time", ctypes.c_long * 2), ("stored", ctypes.c_uint32),
                ("length", ctypes.c_uint32)]


def load_libpcap() -> ctypes.CDLL:
    pcap = ctypes.CDLL(ctypes.util.find_library("pcap") or "libpcap.so")
    pcap.pcap_open_offline.restype = ctypes.c_void_p
    pcap.pcap_geterr.restype = ctypes.c_char_p
    pcap.pcap_datalink_val_to_description_or_dlt.restype = ctypes.c_char_p
    return pcap


def read_capture(path: Path) -> list[bytes]:
    """The frames of an Ethernet capture, as far as each was stored."""
    pcap = load_libpcap()
    error = ctypes.create_string_buffer(256)
    handle = ctypes.c_void_p(pcap.pcap_open_offline(os.fsencode(path), error))
    if not handle:
        cause = os.fsdecode(error.value).removeprefix(f"{path}: ")
        raise DemoError(f"cannot read {path} as pcap or pcapng: {cause}")
    try:
        link_type = pcap.pcap_datalink(handle)
        if link_type != ETHERNET:
            name = pcap.pcap_datalink_val_to_description_or_dlt(link_type).decode()
            raise DemoError(f"{path} has link type {link_type} ({name}), but the demo needs "
                            "Ethernet: capture on one Ethernet interface")
        frames = []
        header = ctypes.POINTER(RecordHeader)()
        data = ctypes.c_void_p()
        while (status := pcap.pcap_next_ex(handle, ctypes.byref(header), ctypes.byref(data))) == 1:
            frames.append(ctypes.string_at(data, header.contents.stored))
        if status != END_OF_FILE:
            cause = os.fsdecode(pcap.pcap_geterr(handle))
            raise DemoError(f"cannot read {path} after frame {len(frames)}: {cause}")
        return frames
    finally:
        pcap.pcap_close(handle)


def write_capture(path: Path, frames: list[bytes]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack("=IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 1 << 18, ETHERNET))
        for frame in frames:
            file.write(struct.pack("=IIII", 0, 0, len(frame), len(frame)) + frame)
