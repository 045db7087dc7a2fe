#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Moves traffic through stock dpdk-testpmd and strider, and checks what comes out."""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from capture_files import DemoError, read_capture, write_capture
from ip_packets import TCP, UDP, IpFrame, own_traffic, parse_ip, tcp_segments
from modelled_testpmd import Job, run_testpmd

ETHERNET_HEADER = 14
SHORTEST_ON_WIRE = 60
LONGEST_RECEIVED = 9978 + ETHERNET_HEADER  # at a ConnectX's largest MTU
LONGEST_SEGMENTED = 65535
LONGEST_DATAGRAM = 2044 + ETHERNET_HEADER  # at an IB MTU of 2048
FIRST_NIC, FAR_END = bytes.fromhex("020000000001"), bytes.fromhex("020000000099")
MSS = 536  # small, so that ordinary captures have frames to cut


@dataclass
class Stage:
    title: str
    frames: list[bytes]
    expected: list[bytes]
    job: Job
    # For each burst mode that the job shows: its label, and the model's counters for that path.
    paths: list[tuple[str, str, dict[str, str]]]


def can_receive(frame: bytes) -> bool:
    return ETHERNET_HEADER <= len(frame) <= LONGEST_RECEIVED


def cuttable(frame: bytes) -> bool:
    parsed = parse_ip(frame)
    if parsed is None or parsed.tcp_payload is None:
        return False
    return parsed.tcp_payload + MSS < len(parsed.data) <= LONGEST_SEGMENTED


def fits_datagram(frame: IpFrame) -> bool:
    """InfiniBand has no VLANs, and of IPv6 the kernel keeps all but TCP and UDP."""
    taken = frame.version == 4 or frame.protocol in (TCP, UDP)
    return taken and frame.ip == ETHERNET_HEADER and len(frame.data) <= LONGEST_DATAGRAM


def forwarding(traffic: list[bytes]) -> Stage:
    frames = list(filter(can_receive, traffic))
    longest = max(map(len, frames), default=0)
    jumbo = [f"--max-pkt-len={longest + 4}", "--enable-scatter"] if longest > 1514 else []
    job = Job(["in=in.pcap,out=out.pcap"], ["net_strider0,mprq_en=1"], jumbo,
              ["show rxq info 0 0", "show txq info 0 0", "set fwd io retry"], len(frames))
    return Stage("Forwarding", frames, frames, job, [
        ("receive", "mlx5_0", {"rx_strided": "strided", "rx_compressed": "compressed CQEs"}),
        ("transmit", "mlx5_0", {"wqe_empw": "multi-packet WQEs", "doorbells": "doorbells"}),
    ])


def segmentation(traffic: list[bytes]) -> Stage:
    """DPDK's pcap driver plays the host's TCP stack, as no wire carries frames of 64 KB."""
    parsed = [frame for frame in map(parse_ip, filter(cuttable, traffic)) if frame]
    expected = [segment for frame in parsed for segment in tcp_segments(frame, MSS)]
    settings = ["csum set ip hw 0", "csum set tcp hw 0", f"tso set {MSS} 0",
                "port config 0 tx_offload multi_segs on"]
    commands = ["csum mac-swap off 0", "show txq info 0 0", "set fwd csum retry"]
    job = Job(["out=out.pcap"], ["net_strider0", "net_pcap0,rx_pcap=in.pcap"],
              ["--mbuf-size=8320"], commands, len(expected), settings)
    return Stage(f"TSO, MSS {MSS}", [frame.data for frame in parsed], expected, job,
                 [("transmit", "mlx5_0", {"wqe_tso": "TSO WQEs"})])


def infiniband(traffic: list[bytes]) -> Stage:
    """From an Ethernet port, over a cable between two InfiniBand ports, and back out."""
    packets = [frame.data for frame in map(parse_ip, traffic) if frame and fits_datagram(frame)]
    # The mac engine addresses each frame to its port's peer. Port 2 has QPN 0x4a and LID 3.
    options = ["--port-topology=chained", f"--eth-peer=0,{FAR_END.hex(':')}",
               "--eth-peer=1,02:00:00:4a:00:03"]
    job = Job(["in=in.pcap,out=out.pcap", "link=ib,wire=mlx5_2", "link=ib,patience=30000"],
              [f"net_strider{nic},ibdev=mlx5_{nic}" for nic in range(3)],
              options, ["show txq info 1 0", "show rxq info 2 0", "set fwd mac retry"],
              len(packets))
    expected = [FAR_END + FIRST_NIC + packet[12:] for packet in packets]
    return Stage("IPoIB", packets, expected, job, [
        ("transmit", "mlx5_1", {"wqe_underlay": "underlay WQEs"}),
        ("receive", "mlx5_2", {"rx_frames": "datagrams"}),
    ])


def first_difference(expected: list[bytes], seen: list[bytes]) -> str | None:
    for number, (want, got) in enumerate(zip(expected, seen), 1):
        if got not in (want, want.ljust(SHORTEST_ON_WIRE, b"\0")):
            return f"frame {number} differs"
    return None if len(seen) == len(expected) else f"{len(expected)} frames were due"


def run_stage(stage: Stage, build: Path, every_path: bool) -> bool:
    if not stage.frames:
        print(f"{stage.title:<14}{0:>10}{0:>12}  skipped: the capture has no such frames")
        return True
    with tempfile.TemporaryDirectory(prefix="strider-demo-") as scratch:
        folder = Path(scratch)
        write_capture(folder / "in.pcap", stage.frames)
        outcome = run_testpmd(build, folder, stage.job)
        seen = read_capture(folder / "out.pcap")
    fault = first_difference(stage.expected, seen)
    lines = []
    for (label, nic, names), mode in zip(stage.paths, outcome.burst_modes, strict=True):
        counts = {text: outcome.counters[nic][name] for name, text in names.items()}
        if every_path and not fault and 0 in counts.values():
            fault = f"the {label} path was not taken"
        figures = ", ".join(f"{count} {text}" for text, count in counts.items())
        lines.append(f"  {label:<10}{mode}: {figures}")
    verdict = f"FAILED: {fault}" if fault else "ok, every byte checked"
    print(f"{stage.title:<14}{len(stage.frames):>10}{len(seen):>12}  {verdict}")
    print(*lines, sep="\n", flush=True)
    return fault is None


def left_out(traffic: list[bytes]) -> list[str]:
    unusable = [frame for frame in traffic if not can_receive(frame) and not cuttable(frame)]
    runts = sum(len(frame) < ETHERNET_HEADER for frame in unusable)
    causes = {
        "shorter than an Ethernet header": runts,
        f"longer than {LONGEST_RECEIVED} bytes, or {LONGEST_SEGMENTED} for TCP":
            len(unusable) - runts,
    }
    return [f"{count} {cause}" for cause, count in causes.items() if count]


def run_demo(build: Path, capture: Path | None) -> bool:
    traffic = own_traffic() if capture is None else read_capture(capture)
    if not traffic:
        raise DemoError(f"{capture} holds no frames")
    stages = [forwarding(traffic), segmentation(traffic), infiniband(traffic)]
    omitted = "; ".join(left_out(traffic))
    if not any(stage.frames for stage in stages):
        raise DemoError(f"{capture} holds no frame that a NIC can carry: {omitted}")

    print(f"dpdk-testpmd with strider, on the software ConnectX: {len(traffic)} frames from "
          f"{capture or 'the demo itself'}")
    if omitted:
        print(f"Left out: {omitted}")
    print(f"\n{'':<14}{'frames in':>10}{'frames out':>12}", flush=True)
    return all([run_stage(stage, build, every_path=capture is None) for stage in stages])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("capture", nargs="?", type=Path, metavar="CAPTURE",
                        help="Ethernet, as pcap or pcapng; without it the demo makes its own")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build",
                        help="the folder that holds the driver and strider-sim")
    arguments = parser.parse_args()
    try:
        return 0 if run_demo(arguments.build.resolve(), arguments.capture) else 1
    except (DemoError, OSError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
