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

CPU: Columns = [("warm", "Ticks, warm", 1), ("cold", "Ticks, cold", 1),
                ("instructions", "Instructions", 1)]
MEDIANS: Columns = [("warm_median", "Ticks, warm, median", 1),
                    ("cold_median", "Ticks, cold, median", 1)]
BUS: Columns = [("doorbells", "Doorbells", 3), ("pcie_reads", "PCIe reads", 2),
                ("pcie_writes", "PCIe writes", 2), ("pcie_bytes", "PCIe bytes", 0)]
FOOTPRINT: Columns = [("queue_bytes", "Bytes per queue", 0), ("start_us", "µs to first packet", 0),
                      ("start_commands", "Kernel commands", 0)]

LABELS, PANEL, GAP, TOP, PITCH = 215, 200, 25, 78, 26
INK, FAINT, BAR, OVER = "#1f2328", "#59636e", "#1f6fb2", "#c2410c"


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


def targets(results: Json) -> str:
    lines = []
    for target in results["targets"]:
        missed = ", ".join(f"`{row}`" for row in target["missed"])
        reached = "∞" if target["reached"] is None else f"{target['reached']:.3f}"
        lines.append([target["target"].replace("*", r"\*"), f"{target['limit']:.2f}", reached,
                      f"{target['outcome']}: {missed}" if missed else target["outcome"]])
    return markdown(["Target", "Limit", "Reached", "Outcome"], lines, "---")


def modes(rows: list[Json]) -> str:
    lines = [[f"`{row['name']}`", warm["strider_mode"], warm["peer_mode"], f"`{warm['setting']}`"]
             for row in rows for warm in [row["measures"]["warm"]]]
    return markdown(["Row", "strider", "Stock", "Stock's best setting, warm"], lines, "---")


def in_group(results: Json, group: str) -> list[Json]:
    return [row for row in results["rows"] if row["group"] == group]


def results_text(results: Json) -> str:
    headline, further = in_group(results, "headline"), in_group(results, "further")
    width = results["max_simd_bitwidth"]
    sections = [
        f"Measured on {results['cpu']}, with {results['dpdk']}, on {results['nic']}: "
        f"{results['runs']} runs of each side, {'with' if results['hugepages'] else 'without'} "
        f"hugepages, SIMD up to {width or 256} bits. Each cell is strider / peer = ratio, per "
        "packet; lower is better.",
        "### Headline rows", table(headline, CPU, with_mean=True),
        "### Targets", targets(results),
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


def panel(left: int, heading: str, ratios: list[float], scale: float) -> list[str]:
    stock, bottom = left + scale, TOP + PITCH * len(ratios)
    shapes = [text(left, TOP - 12, heading, 'font-weight="bold"')]
    for index, ratio in enumerate(ratios):
        y = TOP + PITCH * index
        shapes += [
            f'<rect x="{left}" y="{y}" width="{scale:.1f}" height="18" fill="#dde2e7"/>',
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.1f}" height="18" '
            f'fill="{BAR if ratio <= 1 else OVER}"/>',
            text(left + ratio * scale + 4, y + 13, f"{ratio:.2f}"),
        ]
    return shapes + [text(left, bottom + 8, "0", f'fill="{FAINT}"'),
                     text(stock, bottom + 8, "net_mlx5 = 1", f'fill="{FAINT}" text-anchor="end"')]


def chart(results: Json) -> str:
    rows = in_group(results, "headline")
    series = {heading: [*(row["measures"][measure]["ratio"] for row in rows),
                        mean_ratio(rows, measure)] for measure, heading, _ in CPU}
    scale = PANEL / max(1.0, *(ratio + 0.1 for ratios in series.values() for ratio in ratios))
    width, height = LABELS + 3 * (PANEL + GAP), TOP + PITCH * (len(rows) + 2)
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        text(12, 24, "strider's CPU cost per packet, as a share of net_mlx5's",
             'font-size="16" font-weight="bold"'),
        text(12, 42, f"Shorter is better. Measured on {results['nic']}; not a throughput figure.",
             f'fill="{FAINT}"'),
    ]
    for index, title in enumerate([*(row["title"] for row in rows), "Geometric mean"]):
        weight = ' font-weight="bold"' if index == len(rows) else ""
        shapes.append(text(LABELS - 8, TOP + PITCH * index + 13, title,
                           f'text-anchor="end"{weight}'))
    for index, (heading, ratios) in enumerate(series.items()):
        shapes += panel(LABELS + index * (PANEL + GAP), heading, ratios, scale)
    return "\n".join([*shapes, "</svg>", ""])


def require_whole_run(results: Json) -> None:
    for row in results["rows"]:
        for measure, _, _ in CPU:
            if measure not in row["measures"]:
                raise ValueError(f"row {row['name']} has no figure for {measure}")
    partial = any(target["outcome"] == "partial" for target in results["targets"])
    if partial or not all(in_group(results, group) for group in ("headline", "further", "verbs")):
        raise ValueError("some rows were not run")
    if results["first_setting"] or results["devargs"] or results["stock_devargs"]:
        raise ValueError("the run did not use the standard settings")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from ./dev bench --json FILE, with every row")
    parser.add_argument("--doc", type=Path, default=Path(__file__).resolve().parents[2] / "doc")
    arguments = parser.parse_args()
    page = arguments.doc / "performance.md"
    try:
        results = json.loads(arguments.results.read_text())
        require_whole_run(results)
        before, _, after = re.split(r"<!-- (?:end of )?results -->", page.read_text())
        tables, drawing = results_text(results), chart(results)
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"cannot publish {arguments.results}: {error}")
    page.write_text(f"{before}<!-- results -->\n{tables}\n<!-- end of results -->{after}")
    page.with_suffix(".svg").write_text(drawing)


if __name__ == "__main__":
    main()
