# SPDX-License-Identifier: BSD-3-Clause
"""Stock testpmd on an InfiniBand port, with tshark to say what went on the wire."""

import subprocess

from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import Ether

import harness
from harness import capture, read_frames, spec_path, wait_for

OWN_MAC, PEER_MAC = "02:00:00:48:00:01", "02:00:05:50:00:07"
UD_SEND = 0x64
# In a capture of link type 242, 40 bytes come before the IPoIB header.
IPOIB_AT, IP_AT = 40, 44


def decoded(path, *fields):
    """A row for each packet. Numbers are converted, whatever base tshark prints them in."""
    options = [word for field in fields for word in ("-e", field)]
    text = subprocess.run(["tshark", "-n", "-r", path, "-o", "ip.check_checksum:TRUE",
                           "-T", "fields", *options],
                          capture_output=True, text=True, check=True).stdout
    return [tuple(word if "." in word else int(word, 16 if word.startswith("0x") else 10)
                  for word in line.split()) for line in text.splitlines()]


def ip_packets(name):
    return [packet[IP_AT:] for packet in read_frames(capture(name))
            if packet[IPOIB_AT:IPOIB_AT + 2] == b"\x08\x00"]


def test_txonly_gives_ud_sends(testpmd):
    pmd = testpmd(nics=["link=ib"], devargs="iface=ib0",
                  arguments=["--forward-mode=txonly", f"--eth-peer=0,{PEER_MAC}"])
    pmd.cmd("start")
    pmd.wait_for_counter("tx_frames", 200)
    pmd.control("pause")
    pmd.cmd("stop")
    pmd.quit()
    first = pmd.folder / "first.pcap"
    harness.write_frames(first, read_frames(pmd.out())[:200], link_type=197)
    rows = decoded(first, "infiniband.bth.opcode", "infiniband.lrh.dlid", "infiniband.bth.destqp",
                   "infiniband.deth.srcqp", "infiniband.deth.q_key", "ip.checksum.status")
    assert rows == [(UD_SEND, 7, 0x550, 0x48, 0x0b1b, 1)] * 200


def test_icmpecho_answers_the_captured_pings(testpmd):
    pings = [IP(packet) for packet in ip_packets("ipoib.pcap")]
    pings = [ping for ping in pings if ICMP in ping and ping[ICMP].type == 8]
    assert pings
    pmd = testpmd(nics=[f"link=ib,in={spec_path(capture('ipoib.pcap'))}"],
                  arguments=["--forward-mode=icmpecho"])
    pmd.cmd("start")
    pmd.sent(len(pings))
    pmd.quit()
    rows = decoded(pmd.out(), "infiniband.lrh.dlid", "infiniband.bth.destqp", "ip.dst",
                   "icmp.type", "icmp.seq", "icmp.checksum.status")
    assert rows == [(7, 0x550, ping.src, 0, ping[ICMP].seq, 1) for ping in pings]


def test_captured_packets_arrive_as_ethernet_frames(testpmd):
    packets = ip_packets("ipoib.pcap")
    pmd = testpmd(nics=["link=ib", ""])
    pmd.cmd("start")
    header = bytes(Ether(dst=OWN_MAC, src=PEER_MAC, type=0x0800))
    frames = pmd.forward(capture("ipoib.pcap"), out=1, expected=len(packets))
    assert frames == [header + packet for packet in packets]
    assert pmd.counters()["rx_to_kernel"] == len(read_frames(capture("ipoib.pcap"))) - len(packets)
    pmd.quit()


def test_ip_crosses_between_ethernet_and_infiniband(testpmd):
    """The second InfiniBand port, at the far end of a cable, sends each packet back."""
    far_mac = "02:00:00:4a:00:03"
    pmd = testpmd(nics=["", "link=ib,wire=mlx5_2", "link=ib"],
                  arguments=["--forward-mode=mac", "--port-topology=paired",
                             "--eth-peer=0,02:00:00:00:00:99", f"--eth-peer=1,{far_mac}",
                             "--eth-peer=2,02:00:00:49:00:02"])
    pmd.cmd("start")
    packets = [IP(src="192.0.2.1", dst="192.168.56.26") / UDP(sport=9, dport=9) / bytes(size)
               for size in range(18, 1473, 97)]
    frames = pmd.forward([Ether(dst="02:00:00:00:00:01", src="02:00:00:00:00:99") / packet
                          for packet in packets])
    assert [frame[14:] for frame in frames] == [bytes(packet) for packet in packets]
    assert [pmd.counters(nic)["wqe_underlay"] for nic in (1, 2)] == [len(packets)] * 2
    pmd.quit()


def test_a_secondary_process_sends_and_receives(testpmd, hugepages):
    share = ["--rxq=1", "--txq=1", "--forward-mode=icmpecho"]
    primary = testpmd(nics=["link=ib"], eal=[*hugepages, "--no-telemetry"], arguments=share)
    command = harness.testpmd_command(
        ports=0, arguments=share, eal=[*hugepages, "--no-telemetry", "--proc-type=secondary",
                                       harness.unpinned_lcores(first=2)])
    ping = IP(src="192.168.56.10", dst="192.168.56.24") / ICMP()
    pings = harness.write_frames(primary.folder / "pings.pcap",
                                 [bytes(IPOIB_AT) + b"\x08\0\0\0" + bytes(ping)] * 3, 242)
    with subprocess.Popen(primary.inside(command), stdin=subprocess.PIPE) as secondary:
        try:
            primary.inject(pings)
            wait_for(lambda: secondary.poll() is not None or primary.counters()["tx_frames"] == 3)
        finally:
            secondary.communicate(b"\n", timeout=harness.TIMEOUT)
    assert primary.stats()["TX-packets"] == 3
    primary.quit()
