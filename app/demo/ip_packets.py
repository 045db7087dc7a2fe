# SPDX-License-Identifier: BSD-3-Clause
"""The demo's own traffic, and what a NIC must make of a TCP frame that it is asked to cut."""

import random
import struct
from dataclasses import dataclass

IPV4, IPV6 = b"\x08\x00", b"\x86\xdd"
VLAN_TYPES = (b"\x81\x00", b"\x88\xa8")
TCP, UDP = 6, 17
FIN, PSH, ACK, CWR = 0x01, 0x08, 0x10, 0x80


@dataclass
class IpFrame:
    data: bytes  # without Ethernet's padding
    version: int
    protocol: int | None  # None for a fragment
    ip: int  # the offsets of the headers
    transport: int

    @property
    def tcp_payload(self) -> int | None:
        if self.protocol != TCP or len(self.data) < self.transport + 20:
            return None
        header = (self.data[self.transport + 12] >> 4) * 4
        return self.transport + header if header >= 20 else None


def number(data: bytes | bytearray, offset: int, size: int = 2) -> int:
    return int.from_bytes(data[offset:offset + size], "big")


def store(data: bytearray, offset: int, value: int, size: int = 2) -> None:
    data[offset:offset + size] = (value % 256**size).to_bytes(size, "big")


def parse_ip(frame: bytes) -> IpFrame | None:
    ip = 14
    while frame[ip - 2:ip] in VLAN_TYPES and ip < 22:
        ip += 4
    ether_type = frame[ip - 2:ip]
    if ether_type == IPV4 and len(frame) >= ip + 20 and 0x45 <= frame[ip] <= 0x4f:
        transport = ip + (frame[ip] & 15) * 4
        protocol = None if number(frame, ip + 6) & 0x3fff else frame[ip + 9]
        length, start = number(frame, ip + 2), ip
    elif ether_type == IPV6 and len(frame) >= ip + 40 and frame[ip] >> 4 == 6:
        transport, protocol = ip + 40, frame[ip + 6]
        length, start = number(frame, ip + 4), transport
    else:
        return None
    # A host that leaves segmentation to its NIC may leave the length at 0.
    data = frame[:start + length] if length else frame
    return IpFrame(data, frame[ip] >> 4, protocol, ip, transport) if len(data) > transport else None


def checksum(data: bytes | bytearray) -> int:
    return -int.from_bytes(data + bytes(len(data) % 2), "big") % 0xffff


def with_lengths_and_checksums(data: bytearray, layout: IpFrame) -> bytes:
    ip, transport = layout.ip, layout.transport
    if layout.version == 4:
        store(data, ip + 2, len(data) - ip)
        store(data, ip + 10, 0)
        store(data, ip + 10, checksum(data[ip:transport]))
        addresses = data[ip + 12:ip + 20]
    else:
        store(data, ip + 4, len(data) - transport)
        addresses = data[ip + 8:transport]
    field = transport + (16 if layout.protocol == TCP else 6)
    store(data, field, 0)
    pseudo_header = addresses + struct.pack("!HH", layout.protocol, len(data) - transport)
    total = checksum(pseudo_header + data[transport:])
    store(data, field, total or (0xffff if layout.protocol == UDP else 0))
    return bytes(data)


def tcp_segments(frame: IpFrame, mss: int) -> list[bytes]:
    payload = frame.tcp_payload
    assert payload is not None
    starts = range(payload, len(frame.data), mss)
    segments = []
    for index, start in enumerate(starts):
        data = bytearray(frame.data[:payload] + frame.data[start:start + mss])
        if frame.version == 4:
            store(data, frame.ip + 4, number(data, frame.ip + 4) + index)
        store(data, frame.transport + 4, number(data, frame.transport + 4, 4) + index * mss, 4)
        if start != starts[-1]:
            data[frame.transport + 13] &= ~(FIN | PSH)
        if index > 0:
            data[frame.transport + 13] &= ~CWR
        segments.append(with_lengths_and_checksums(data, frame))
    return segments


def make_frame(version: int, protocol: int, length: int, source: random.Random) -> bytes:
    data = bytearray.fromhex("020000000001 020000000099")
    if version == 4:
        data += IPV4 + struct.pack("!BxHHHBBH", 0x45, 0, source.getrandbits(16), 0, 64, protocol, 0)
        data += bytes([198, 18, 0, source.randrange(1, 255), 198, 19, 0, 1])
    else:
        prefix = bytes.fromhex("20010db8") + bytes(11)
        data += IPV6 + struct.pack("!IHBB", 6 << 28, 0, protocol, 64)
        data += prefix + bytes([source.randrange(2, 255)]) + prefix + b"\x01"
    transport = len(data)
    data += struct.pack("!HH", source.randrange(49152, 65536), 9)
    if protocol == TCP:
        data += struct.pack("!IIBBHI", source.getrandbits(32), 1, 5 << 4, ACK | PSH, 65535, 0)
    else:
        data += struct.pack("!HH", length - transport, 0)
    data += source.randbytes(length - len(data))
    return with_lengths_and_checksums(data, IpFrame(b"", version, protocol, 14, transport))


def own_traffic() -> list[bytes]:
    """Trains of small and full-sized datagrams, and TCP data as a host hands it to its NIC."""
    source = random.Random(1)
    frames = []
    for train in range(100):
        version = 6 if train % 4 == 3 else 4
        lengths = source.choices((64, 570, 1514), weights=(7, 4, 1), k=98)
        frames += [make_frame(version, UDP, length, source) for length in lengths]
        frames += [make_frame(version, TCP, source.randint(3000, 9000), source) for _ in range(2)]
    return frames
