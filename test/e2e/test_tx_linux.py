# SPDX-License-Identifier: BSD-3-Clause
"""Linux judges our checksums and TSO: TCP between two network namespaces, through testpmd."""

import json
import subprocess
import uuid

import pytest
from harness import TIMEOUT, wait_for

STREAM_BYTES = 2_000_000


class Host:
    """A network namespace, whose one interface is the far end of a NIC's wire."""

    def __init__(self, address):
        self.name = f"st{uuid.uuid4().hex[:8]}"  # of the tap too
        self.address = address
        self.processes = []
        subprocess.run(["ip", "netns", "add", self.name], check=True)

    def command(self, *words):
        return ["ip", "netns", "exec", self.name, *words]

    def run(self, *words):
        done = subprocess.run(self.command(*words), capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def spawn(self, *words):
        self.processes.append(subprocess.Popen(self.command(*words), stdout=subprocess.DEVNULL))

    def plug_in(self):
        subprocess.run(["ip", "link", "set", self.name, "netns", self.name], check=True)
        self.run("ip", "address", "add", f"{self.address}/24", "dev", self.name)
        self.run("ip", "link", "set", self.name, "up")

    def counters(self):
        report = self.run("nstat", "--ignore", "--noupdate", "--zeros", "--json")
        return json.loads(report)["kernel"]

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
        subprocess.run(["ip", "netns", "delete", self.name], check=True)


@pytest.fixture
def hosts(root):
    pair = [Host("192.0.2.1"), Host("192.0.2.2")]
    yield pair
    for host in pair:
        host.close()


@pytest.mark.parametrize("model", ["cx4", "cx5"])
def test_an_iperf3_stream_is_segmented_and_arrives_intact(hosts, testpmd, model):
    sender, receiver = hosts
    pmd = testpmd(nics=[f"model={model},tap={host.name}" for host in hosts], record=False)
    for host in hosts:
        host.plug_in()
    pmd.cmd("port stop all")
    for port in (0, 1):
        pmd.cmd(f"csum mac-swap off {port}", f"csum set ip hw {port}", f"csum set tcp hw {port}",
                f"tso set 536 {port}")
    pmd.cmd("port start all")
    pmd.start("csum")

    # In reverse, the client counts what it has received, and waits for all of it.
    sender.spawn("iperf3", "--server", "--bind", sender.address)
    wait_for(lambda: sender.run("ss", "--no-header", "--listening", "--tcp"), "iperf3 to listen")
    result = json.loads(receiver.run("iperf3", "--client", sender.address, "--reverse", "--json",
                                     "--bytes", str(STREAM_BYTES)))

    assert result["end"]["sum_received"]["bytes"] >= STREAM_BYTES
    nic = pmd.counters(1)
    assert nic["wqe_tso"] >= STREAM_BYTES // 1460
    assert nic["tx_frames"] >= STREAM_BYTES // 536
    for host in hosts:
        counters = host.counters()
        assert counters["TcpInCsumErrors"] == counters["IpInHdrErrors"] == 0
    assert pmd.stats(1)["TX-errors"] == 0

    # Linux does look: the same counter shows a NIC that gets checksums wrong.
    pmd.control("tune", "misbehave=tx_checksum", nic=1)
    sender.spawn("iperf3", "--client", receiver.address)
    wait_for(lambda: receiver.counters()["TcpInCsumErrors"], "a checksum error")
    pmd.quit()
