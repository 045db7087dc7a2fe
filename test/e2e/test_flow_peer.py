# SPDX-License-Identifier: BSD-3-Clause
"""strider and net_mlx5 give the same queues, hashes, marks and drops for the same rules."""

import pytest
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1Q

from forwarding import Forwarder, flows, frame
from harness import ETHERNET_CAPTURES, capture, read_frames

KEY = "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa"

# Pattern, actions and priority. None names a multicast MAC address: net_mlx5 loses its priority.
RULE_SETS = [
    [],
    [
        ("eth / ipv4 / tcp", "mark id 7 / rss types ipv4-tcp end queues 1 2 3 end", 0),
        ("eth / ipv4 proto is 2", "drop", 0),
        ("eth / ipv6", f"flag / rss types ipv6 ipv6-udp end key {KEY} queues 4 0 end", 1),
        ("eth / ipv4 / udp src spec 1024 src mask 0xfffc", "mark id 0 / queue index 4", 1),
    ],
    [
        ("eth / vlan vid is 5", "count / drop", 0),
        ("eth / ipv4 / udp / vxlan", "mark id 9 / rss level 2 types ip end queues 0 1 2 3 end", 1),
        ("eth", "mark id 1 / rss types ip tcp udp end queues 3 2 1 end", 2),
    ],
]


def synthetic_frames():
    kinds = [IP(src=f"192.0.2.{i}") / layer for i in range(8) for layer in (TCP(), ICMP())]
    kinds += [IPv6(src=f"2001:db8::{i}") / layer for i in range(8) for layer in (TCP(), UDP())]
    return flows(16) + [frame(Dot1Q(vlan=5))] + [frame(under=kind) for kind in kinds]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    # A compressed completion may lack its hash, which would hide a difference.
    def start(driver):
        options = ["--rxq=5", "--txq=5", "--rss-udp", "--rxd=256", "--txd=256"]
        return Forwarder(tmp_path_factory.mktemp(driver), options,
                         driver=driver, devargs="rxq_cqe_comp_en=0")

    with start("strider") as ours, start("stock") as stock:
        yield ours, stock


def outcome(pmd, rules, frames):
    pmd.cmd("flow flush 0")
    for rule in rules:
        pmd.create(*rule)
    result = pmd.exchange(frames)
    seen = [(p.queue, p.length, p.hash or 0, p.mark, "FDIR" in p.flags) for p in result.received]
    return sorted(seen, key=lambda packet: packet[0]), sorted(result.sent)


@pytest.mark.parametrize("rules", RULE_SETS, ids=["no rules", "marks", "tunnels"])
@pytest.mark.parametrize("source", ["synthetic", "captures"])
def test_both_drivers_steer_alike(pair, rules, source):
    if source == "captures":
        frames = [data for name in ETHERNET_CAPTURES for data in read_frames(capture(name))]
    else:
        frames = synthetic_frames()
    ours, stock = (outcome(pmd, rules, frames) for pmd in pair)
    assert ours == stock
    packets, _ = ours
    assert len({packet[0] for packet in packets}) > 1
    assert any(packet[4] for packet in packets) == bool(rules)
