# SPDX-License-Identifier: BSD-3-Clause
"""Linux at the far end of a NIC's wire: a network namespace that holds the tap."""

import json
import subprocess
from pathlib import Path

from harness import TIMEOUT, output_of, wait_for


class Host:
    """The network namespace of a process."""

    def __init__(self, pid, address):
        self.pid, self.address = pid, address
        self.enter = ["nsenter", f"--net=/proc/{pid}/ns/net"]

    @classmethod
    def new(cls, background, address):
        holder = background(["unshare", "--net", "sleep", "infinity"])
        wait_for(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        return cls(holder.pid, address)

    def run(self, line):
        return output_of([*self.enter, *line.split()])

    def plug_in(self, interface):
        self.run(f"ip address add {self.address}/24 dev {interface}")
        self.run(f"ip link set {interface} up")

    def counters(self):
        return json.loads(self.run("nstat --json --ignore --noupdate --zeros"))["kernel"]

    def ping(self, other, size=56):
        """Waits for three answers to unfragmented packets."""
        self.run(f"ping -c3 -i0.05 -w{TIMEOUT - 10} -Mdo -s{size} {other.address}")

    def stream_to(self, other, length):
        """Sends that many bytes by TCP, and no packet may arrive with a bad checksum."""
        with subprocess.Popen([*self.enter, "iperf3", "--server", "--one-off"],
                              stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(lambda: self.run("ss -Hltn"), "iperf3 to listen")
                # In reverse, the client counts what it has received, and waits for all of it.
                result = other.run(f"iperf3 --json --reverse -n{length} -w128K -c {self.address}")
            finally:
                server.kill()
        assert json.loads(result)["end"]["sum_received"]["bytes"] >= length
        for counters in (self.counters(), other.counters()):
            assert counters["TcpInCsumErrors"] == counters["IpInHdrErrors"] == 0
