# SPDX-License-Identifier: BSD-3-Clause
"""Linux judges our checksums and TSO: TCP between two network namespaces, through testpmd."""

import subprocess
import uuid

import pytest

from harness import output_of, wait_for
from hosts import Host

STREAM_BYTES = 2_000_000


@pytest.mark.parametrize("model", ["cx4", "cx5"])
def test_an_iperf3_stream_is_segmented_and_arrives_intact(root, background, testpmd, model):
    sender, receiver = hosts = [Host.new(background, f"192.0.2.{number}") for number in (1, 2)]
    taps = [f"st{uuid.uuid4().hex[:8]}" for _ in hosts]
    pmd = testpmd(nics=[f"model={model},tap={tap}" for tap in taps], record=False)
    for host, tap in zip(hosts, taps):
        output_of(["ip", "link", "set", tap, "netns", host.pid])
        host.plug_in(tap)
    pmd.cmd("port stop all")
    for port in (0, 1):
        pmd.cmd(f"csum mac-swap off {port}", f"csum set ip hw {port}", f"csum set tcp hw {port}",
                f"tso set 536 {port}")
    pmd.cmd("port start all")
    pmd.start("csum")

    sender.stream_to(receiver, STREAM_BYTES)
    nic = pmd.counters(1)
    assert nic["wqe_tso"] >= STREAM_BYTES // 1460
    assert nic["tx_frames"] >= STREAM_BYTES // 536
    assert pmd.stats(1)["TX-errors"] == 0

    # Linux does look: the same counter shows a NIC that gets checksums wrong.
    pmd.control("tune", "misbehave=tx_checksum", nic=1)
    background([*sender.enter, "iperf3", "--client", receiver.address], stdout=subprocess.DEVNULL)
    wait_for(lambda: receiver.counters()["TcpInCsumErrors"], "a checksum error")
    pmd.quit()
