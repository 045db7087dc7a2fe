#!/usr/bin/env python3
# SPDX-License-Identifier: BSD-3-Clause
"""Writes the tables and the chart of doc/performance.md from strider-bench's JSON."""

import argparse
import json
import re
import sys
from html import escape
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Json = dict[str, Any]
Columns = list[tuple[str, str, int]]  # measure, heading, decimals

TICKS: Columns = [("warm", "Ticks, warm", 1), ("cold", "Ticks, cold", 1)]
CPU: Columns = [*TICKS, ("instructions", "Instructions", 1)]
MEDIANS: Columns = [("warm_median", "Ticks, warm, median", 1),
                    ("cold_median", "Ticks, cold, median", 1)]
BUS: Columns = [("doorbells", "Doorbells", 3), ("pcie_reads", "PCIe reads", 2),
                ("pcie_writes", "PCIe writes", 2), ("pcie_bytes", "PCIe bytes", 0)]
FOOTPRINT: Columns = [("queue_bytes", "Bytes per queue", 0), ("start_us", "µs to first packet", 0),
                      ("start_commands", "Kernel commands", 0)]

LABELS, PANEL, GAP, TOP, BAR = 215, 200, 25, 100, 12
INK, FAINT, SHADES = "#1f2328", "#59636e", ["#8c959f", "#1f6fb2", "#1a7f37", "#8250df"]


def mean_ratio(rows: list[Json], measure: str) -> float:
    return geometric_mean(row["measures"][measure]["ratio"] for row in rows)


def markdown(headings: list[str], lines: list[list[str]], align: str = "--:") -> str:
    rule = ["---", *[align] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *lines])


def cell(figure: Json | None, decimals: int) -> str:
    if figure is None:
        return ""
    if figure["peer"] == 0:
        return f"{figure['strider']:,.{decimals}f} / 0" if figure["strider"] else "0"
    return (f"{figure['strider']:,.{decimals}f} / {figure['peer']:,.{decimals}f} = "
            f"**{figure['ratio']:.2f}**")


def table(rows: list[Json], columns: Columns, with_mean: bool = False) -> str:
    lines = [[row["title"].replace("*", r"\*"),
              *(cell(row["measures"].get(measure), decimals) for measure, _, decimals in columns)]
             for row in rows if any(measure in row["measures"] for measure, _, _ in columns)]
    if with_mean:
        lines.append(["Geometric mean",
                      *(f"**{mean_ratio(rows, measure):.2f}**" for measure, _, _ in columns)])
    return markdown(["Row", *(heading for _, heading, _ in columns)], lines)


def set_up(results: Json) -> str:
    simd = {64: "no SIMD", 128: "no AVX2", 512: "AVX-512"}.get(results["max_simd_bitwidth"], "AVX2")
    return f"{'Hugepages' if results['hugepages'] else 'Small pages'}, {simd}"


def outcome(results: Json, name: str) -> str:
    for target in results["targets"]:
        if target["target"] == name:
            reached = "∞" if target["reached"] is None else f"{target['reached']:.3f}"
            missed = ", ".join(f"`{row}`" for row in target["missed"])
            return f"{reached}, {target['outcome']}" + (f": {missed}" if missed else "")
    return ""


def targets(runs: list[Json]) -> str:
    lines = [[target["target"].replace("*", r"\*"), f"{target['limit']:.2f}",
              *(outcome(run, target["target"]) for run in runs)] for target in runs[0]["targets"]]
    return markdown(["Target", "Limit", *map(set_up, runs)], lines, "---")


def bare_loops(runs: list[Json]) -> str:
    lines = [[rows[0]["title"], *(cell(row["measures"]["warm"], 1) for row in rows)]
             for rows in zip(*(in_group(run, "bare") for run in runs))]
    return markdown(["Ticks, warm", *map(set_up, runs)], lines)


def modes(rows: list[Json]) -> str:
    lines = [[f"`{row['name']}`", warm["strider_mode"], warm["peer_mode"], f"`{warm['setting']}`"]
             for row in rows for warm in [row["measures"]["warm"]]]
    return markdown(["Row", "strider", "Stock", "Stock's best setting, warm"], lines, "---")


def in_group(results: Json, group: str) -> list[Json]:
    return [row for row in results["rows"] if row["group"] == group]


def results_text(runs: list[Json]) -> str:
    results = runs[0]
    headline, further = in_group(results, "headline"), in_group(results, "further")
    sections = [
        f"Measured on {results['cpu']}, with {results['dpdk']}, on {results['nic']}, with "
        f"{results['runs']} runs of each side. Each cell is strider / peer = ratio, per packet; "
        f"lower is better. A table that names no set-up is of the first: {set_up(results)}.",
        "### Headline rows", f"{set_up(results)}:", table(headline, CPU, with_mean=True),
        *(part for run in runs[1:] for part in (
            f"{set_up(run)}:", table(in_group(run, "headline"), TICKS, with_mean=True))),
        "### Targets", targets(runs),
        "### With no driver", bare_loops(runs),
        "### Further rows", table(further, CPU, with_mean=True),
        "### The builder and IPoIB", table(in_group(results, "verbs"), CPU),
        "### Median runs", table(headline, MEDIANS, with_mean=True),
        "### The bus", table(headline, BUS),
        "### Memory and start-up", table(headline, FOOTPRINT),
        "### Burst modes", modes(headline),
    ]
    return "\n\n".join(sections)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(left: int, measure: str, runs: list[Json], scale: float) -> list[str]:
    pitch = BAR * (len(runs) + 1)
    shapes = []
    for place, run in enumerate(runs):
        for index, ratio in enumerate(ratios(run, measure)):
            y = TOP + pitch * index + BAR * place
            shapes += [
                f'<rect x="{left}" y="{y}" width="{scale:.1f}" height="{BAR}" fill="#e6eaee"/>',
                f'<rect x="{left}" y="{y}" width="{ratio * scale:.1f}" height="{BAR - 1}" '
                f'fill="{SHADES[place]}"/>',
                text(left + ratio * scale + 4, y + BAR - 2, f"{ratio:.2f}", 'font-size="10"'),
            ]
    bottom = TOP + pitch * len(ratios(runs[0], measure)) + 4
    return shapes + [
        text(left, bottom, "0", f'fill="{FAINT}"'),
        text(left + scale, bottom, "net_mlx5 = 1", f'fill="{FAINT}" text-anchor="end"')]


def ratios(results: Json, measure: str) -> list[float]:
    """Of each headline row, and then their mean. Empty if that was not measured."""
    rows = in_group(results, "headline")
    if measure not in rows[0]["measures"]:
        return []
    return [*(row["measures"][measure]["ratio"] for row in rows), mean_ratio(rows, measure)]


def chart(runs: list[Json]) -> str:
    titles = [*(row["title"] for row in in_group(runs[0], "headline")), "Geometric mean"]
    scale = PANEL / max(1.0, *(ratio + 0.1 for run in runs for measure, _, _ in CPU
                               for ratio in ratios(run, measure)))
    pitch = BAR * (len(runs) + 1)
    width, height = LABELS + 3 * (PANEL + GAP), TOP + pitch * len(titles) + 16
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(12, 24, "strider's CPU cost per packet, as a share of net_mlx5's",
             'font-size="16" font-weight="bold"'),
        text(12, 42, f"Shorter is better. Measured on {runs[0]['nic']}; not a throughput figure.",
             f'fill="{FAINT}"'),
    ]
    for place, run in enumerate(runs):
        left = 12 + 180 * place
        shapes += [f'<rect x="{left}" y="52" width="{BAR}" height="{BAR}" fill="{SHADES[place]}"/>',
                   text(left + BAR + 5, 62, set_up(run))]
    for index, title in enumerate(titles):
        weight = ' font-weight="bold"' if title == titles[-1] else ""
        shapes.append(text(LABELS - 8, TOP + pitch * (index + 0.5) - 2, title,
                           f'text-anchor="end"{weight}'))
    for index, (measure, heading, _) in enumerate(CPU):
        left = LABELS + index * (PANEL + GAP)
        shapes += [text(left, TOP - 10, heading, 'font-weight="bold"'),
                   *panel(left, measure, runs, scale)]
    return "\n".join([*shapes, "</svg>", ""])


def load_whole_run(path: Path, columns: Columns) -> Json:
    results: Json = json.loads(path.read_text())
    for row in results["rows"]:
        for measure, _, _ in columns:
            if measure not in row["measures"]:
                raise ValueError(f"row {row['name']} has no figure for {measure} in {path}")
    partial = any(target["outcome"] == "partial" for target in results["targets"])
    groups = ("headline", "further", "verbs", "bare")
    if partial or not all(in_group(results, group) for group in groups):
        raise ValueError(f"some rows were not run in {path}")
    if results["first_setting"] or results["devargs"] or results["stock_devargs"]:
        raise ValueError(f"the run in {path} did not use the standard settings")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from ./dev bench --json FILE, with every row")
    parser.add_argument("others", type=Path, nargs="*",
                        help="the ticks of other set-ups, such as --huge --measures warm,cold")
    parser.add_argument("--doc", type=Path, default=Path(__file__).resolve().parents[2] / "doc")
    arguments = parser.parse_args()
    if len(arguments.others) >= len(SHADES):
        parser.error(f"the chart has room for {len(SHADES)} set-ups")
    page = arguments.doc / "performance.md"
    try:
        runs = [load_whole_run(arguments.results, CPU),
                *(load_whole_run(path, TICKS) for path in arguments.others)]
        if len({(run["cpu"], run["dpdk"], run["runs"]) for run in runs}) != 1:
            raise ValueError("the files differ in their CPU, DPDK or number of runs")
        before, _, after = re.split(r"<!-- (?:end of )?results -->", page.read_text())
        tables, drawing = results_text(runs), chart(runs)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot publish: {error}")
    page.write_text(f"{before}<!-- results -->\n{tables}\n<!-- end of results -->{after}")
    page.with_suffix(".svg").write_text(drawing)


if __name__ == "__main__":
    main()
