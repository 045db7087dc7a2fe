# SPDX-License-Identifier: BSD-3-Clause
"""Public captures, through stock testpmd and strider."""

import subprocess

import pytest

from harness import ETHERNET_CAPTURES, capture, read_frames

MSS = 1000


@pytest.mark.parametrize("striding", [0, 1])
@pytest.mark.parametrize("model", ["cx4", "cx5", "cx6dx"])
def test_frames_pass_unchanged(testpmd, model, striding):
    frames = [frame for name in ETHERNET_CAPTURES for frame in read_frames(capture(name))]
    pmd = testpmd(nics=[f"model={model}"], devargs=f"mprq_en={striding}")
    pmd.start()
    for frame, sent in zip(frames, pmd.forward(frames), strict=True):
        assert sent in (frame, frame.ljust(60, b"\0"))
    assert pmd.quit()["nics"]["mlx5_0"]["rx_strided"] == striding * len(frames)


def decode(path, *fields):
    checks = ["-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE"]
    columns = [word for field in fields for word in ("-e", field)]
    text = subprocess.run(["tshark", "-n", "-r", path, *checks, "-T", "fields", *columns],
                          capture_output=True, text=True, check=True).stdout
    return [line.split("\t") for line in text.splitlines()]


def test_gso_frames_leave_as_segments_that_tshark_accepts(testpmd):
    frames = [frame for name in ("gso-ipv4.pcap", "gso-ipv6.pcap")
              for frame in read_frames(capture(name))]
    wanted = []
    for frame, tcp in zip(frames, (34, 54), strict=True):
        payload = frame[tcp + (frame[tcp + 12] >> 4) * 4:]
        sequence = int.from_bytes(frame[tcp + 4:tcp + 8], "big")
        # 1 is tshark's "good". IPv6 has no header checksum.
        wanted += [["1" if tcp == 34 else "", "1", str(sequence + start),
                    payload[start:start + MSS].hex()] for start in range(0, len(payload), MSS)]

    pmd = testpmd(arguments=["--max-pkt-len=9000", "--mbuf-size=9500"])
    pmd.cmd("port stop 0", "csum set ip hw 0", "csum set tcp hw 0", f"tso set {MSS} 0",
            "port start 0", "csum mac-swap off 0")
    pmd.start("csum")
    pmd.forward(frames, expected=len(wanted))
    assert pmd.quit()["nics"]["mlx5_0"]["wqe_tso"] == 2
    assert decode(pmd.out(), "ip.checksum.status", "tcp.checksum.status", "tcp.seq_raw",
                  "tcp.payload") == wanted
