# SPDX-License-Identifier: BSD-3-Clause
"""The benchmark. Nothing here depends on a time."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from xml.etree import ElementTree

import pytest

from harness import BUILD, SOURCE, TIMEOUT

BENCH = BUILD / "strider-bench"
RATIOS = json.loads(Path(__file__).with_name("instruction_ratios.json").read_text())
QUICK = ["--runs", "1", "--first-setting"]

pytestmark = pytest.mark.skipif(not BENCH.exists(), reason="the benchmark is for x86-64")


def bench(*arguments, status=0):
    done = subprocess.run([BENCH, *arguments], text=True, capture_output=True,
                          timeout=5 * TIMEOUT)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def measures(path):
    return {row["name"]: row["measures"] for row in json.loads(path.read_text())["rows"]}


def test_instructions_stay_within_five_percent_of_the_recorded_ratios(tmp_path):
    if b"libasan" in BENCH.read_bytes():
        pytest.skip("valgrind cannot run a sanitized build")
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the ratios are those of AVX2")
    bench("--rows", ",".join(RATIOS), "--measures", "instructions", "--first-setting",
          "--json", tmp_path / "out.json", "--profiles", tmp_path / "100% mine")
    for row, figures in measures(tmp_path / "out.json").items():
        assert 0 < figures["instructions"]["ratio"] <= 1.05 * RATIOS[row], row
    assert "mlx5" in (tmp_path / "100% mine/tx.peer-1.out").read_text()


@pytest.fixture(scope="module")
def every_row(tmp_path_factory):
    path = tmp_path_factory.mktemp("bench") / "out.json"
    bench("--measures", "warm", *QUICK, "--json", path)
    return json.loads(path.read_text())


def test_every_row_delivers_its_packets_and_is_judged(every_row):
    listed = [line.split()[0] for line in bench("--list").stdout.splitlines()]
    assert [row["name"] for row in every_row["rows"] if "warm" in row["measures"]] == listed
    ratios = {row["name"]: row["measures"]["warm"]["ratio"] for row in every_row["rows"]
              if row["group"] == "headline"}
    mean, worst = every_row["targets"][:2]
    assert mean["reached"] == pytest.approx(geometric_mean(ratios.values()))
    assert mean["outcome"] == ("met" if mean["reached"] <= 0.5 else "MISSED")
    assert worst["missed"] == [name for name, ratio in ratios.items() if ratio > 0.7]


def test_the_peer_is_taken_at_its_best(tmp_path):
    done = bench("--rows", "TX", "--measures", "bus,footprint", "--json", tmp_path / "out.json")
    [row] = json.loads((tmp_path / "out.json").read_text())["rows"]
    tried = [peer for measure, _, _, peer in row["tried"] if measure == "pcie_bytes"]
    assert len(set(tried)) == 2 and row["measures"]["pcie_bytes"]["peer"] == min(tried)
    doorbells = row["measures"]["doorbells"]
    assert doorbells["strider"] == doorbells["peer"] == 1 / 32
    assert row["measures"]["queue_bytes"]["strider"] > 1024 * 16
    assert re.search(r"Doorbells.* 1\.000  partial \(1 of", done.stdout)


def test_a_row_that_leaves_its_path_fails():
    done = bench("--rows", "striding", "--measures", "warm", *QUICK, "--devargs", "mprq_en=0",
                 status=1)
    assert "row striding FAILED: strider took another path: rx_strided rose by 0" in done.stderr


def test_devargs_and_the_simd_width_reach_the_drivers():
    for option, value, ours in (("--stock-devargs", "rx_vec_en=0", ""),
                                ("--max-simd-bitwidth", "64", "Scalar")):
        done = bench("--rows", "rx", "--measures", "warm", *QUICK, option, value)
        assert re.search(rf"\nrx +{ours}.*\n +peer: Scalar", done.stdout)


def cabled(run, rows, tmp_path, fault="", status=0):
    return run([BENCH, "--ports", "5E:00.0,5f:00.0", "--rows", rows, *QUICK,
                "--json", tmp_path / "out.json"],
               nics=["wire=mlx5_1" + fault, ""], record=False, status=status)


def test_two_cabled_ports_need_no_hook(run, tmp_path):
    done = cabled(run, "rx,tso,forward", tmp_path)
    assert all(figures["warm"]["ratio"] > 0 for figures in measures(tmp_path / "out.json").values())
    assert done.counters(0)["tx_frames"] == done.counters(1)["rx_frames"] > 0
    assert done.counters(1)["tx_frames"] == done.counters(0)["rx_frames"] > 0


def test_wrong_bytes_fail_the_row(run, tmp_path):
    done = cabled(run, "tx-checksum", tmp_path, ",misbehave=tx_checksum", status=1)
    assert re.search(r"row tx-checksum FAILED: strider.* is wrong from byte", done.stderr)


@pytest.mark.parametrize("arguments, cause", [
    (["--rows", "rx,nope"], "no row 'nope'"),
    (["--measures", "heat"], "no measure 'heat'"),
    (["--runs", "0"], "from 1 to"),
    (["--max-simd-bitwidth", "200"], "64, 128, 256 or 512"),
    (["--ports", "eth0,eth1"], "'eth0' is not a PCI address"),
    (["--ports", "5e:00.0,0000:5E:00.0"], "two different ports"),
    (["--ports", "5e:00.0,5f:00.0", "--rows", "tx-cx4"], "only on the model"),
    (["--ports", "5e:00.0,5f:00.0", "--measures", "bus"], "only on the model"),
    (["rx"], "--rows"),
])
def test_a_wrong_option_is_refused_by_name(arguments, cause):
    assert cause in bench(*arguments, status=2).stderr


def test_the_page_and_its_chart_are_made_from_a_whole_run(every_row, tmp_path):
    def publish(*runs):
        paths = [tmp_path / f"{index}.json" for index in range(len(runs))]
        for path, results in zip(paths, runs):
            path.write_text(json.dumps(results))
        return subprocess.run([sys.executable, "-B", SOURCE / "app/bench/publish.py", "--doc",
                               tmp_path, *paths], capture_output=True, text=True)

    page = Path(shutil.copy(SOURCE / "doc/performance.md", tmp_path))
    assert "row rx has no figure for cold" in publish(every_row).stderr

    figure = {"strider": 12, "peer": 48, "ratio": 0.25, "setting": "", "strider_mode": "",
              "peer_mode": ""}
    names = ("warm", "cold", "instructions", "warm_median", "cold_median")
    rows = [{**row, "measures": dict.fromkeys(names, figure)} for row in every_row["rows"]]
    assert "standard settings" in publish({**every_row, "rows": rows}).stderr
    whole = {**every_row, "rows": rows, "first_setting": False}
    ticks = dict.fromkeys(("warm", "cold"), {**figure, "strider": 6, "ratio": 0.125})
    huge = {**whole, "hugepages": True, "rows": [{**row, "measures": ticks} for row in rows]}
    assert "differ in their CPU" in publish(whole, {**huge, "cpu": "another"}).stderr
    assert publish(whole, huge).returncode == 0
    assert re.search(r"Hugepages, AVX2:\n\n.*\n.*\n.* compressed . 6.0 / 48.0", page.read_text())
    assert page.read_text().count("| TSO, 8 x 1460 B | 12.0 / 48.0 = **0.25** |") == 2
    assert "## What a model cannot show" in page.read_text()
    labels = [shape.text for shape in ElementTree.parse(tmp_path / "performance.svg").iter()]
    assert labels.count("0.25") == 3 * 11 and labels.count("0.12") + labels.count("0.13") == 2 * 11
