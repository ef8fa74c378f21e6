"""The benchmark's table, summary and plot."""

from __future__ import annotations

import csv
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from bench.formulas.cases import OVERHEAD
from bench.runner.case import OURS, WITHOUT_REUSE
from bench.runner.measure import TIERS, Timing
from bench.runner.suites import CASES, FORMULAS, SUITE_OF

Results = dict[str, dict[str, Timing | str | None]]
"""By case, and then by contender."""
Row = dict[str, str]
"""A line of the data file: the case, its tier, each contender's microseconds, and the lead."""


class Lead(NamedTuple):
    peer: str
    ratio: float
    behind_seconds: float


def _timed(row: dict[str, Timing | str | None]) -> dict[str, Timing]:
    return {contender: timing for contender, timing in row.items() if isinstance(timing, Timing)}


def leads(results: Results, ours: str = OURS) -> dict[str, Lead]:
    """How fuseops compares with the fastest peer of each case."""
    found = {}
    for name, row in results.items():
        seconds = {contender: timing.seconds for contender, timing in _timed(row).items()}
        peers = {contender: time for contender, time in seconds.items() if not contender.startswith(OURS)}
        if peers and ours in seconds:
            peer = min(peers, key=peers.__getitem__)
            found[name] = Lead(peer, peers[peer] / seconds[ours], seconds[ours] - peers[peer])
    return found


def rows(results: Results) -> list[Row]:
    ahead = leads(results)
    return [
        {"case": name, "tier": next((timing.tier for timing in _timed(row).values()), "")}
        | {who: _microseconds(t.seconds).replace(",", "") if isinstance(t, Timing) else "" for who, t in row.items()}
        | {"lead": f"{ahead[name].ratio:.2f}" if name in ahead else ""}
        for name, row in results.items()
    ]


def save(lines: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(lines[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)


def table(results: Results) -> str:
    contenders, ahead = list(next(iter(results.values()))), leads(results)
    rows = []
    for name, row in results.items():
        times = [_microseconds(t.seconds) if isinstance(t, Timing) else "-" for t in row.values()]
        rows.append([name, *times, f"{ahead[name].ratio:.2f}x" if name in ahead else "-"])
    align = ["left"] + ["right"] * (len(contenders) + 1)
    return tabulate(rows, ["microseconds", *contenders, "lead"], "pipe", disable_numparse=True, colalign=align)


def _microseconds(seconds: float) -> str:
    value = seconds * 1e6
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def summary(results: Results) -> str:
    ahead = leads(results)
    counted = [name for name in ahead if name != OVERHEAD.name]
    groups: dict[str, list[str]] = {}
    for name in counted:
        suite, tier = SUITE_OF[name], _timed(results[name])[OURS].tier
        parts = [f"workloads, {tier}", f"workloads, through {CASES[name].interface}"] if suite == "workloads" else []
        wholes = ["all formulas", f"all {tier} formulas"] if suite in FORMULAS else []
        for group in (suite, *parts, *wholes):
            groups.setdefault(group, []).append(name)
    lines = [
        f"Lead over the fastest peer, geometric mean, {group} ({len(names)}): {_mean(ahead, names):.2f}x"
        for group, names in sorted(groups.items())
    ]
    losses = [f"{name} by {_microseconds(x.behind_seconds)} us ({x.peer})" for name, x in ahead.items() if x.ratio < 1]
    lines.append(f"Behind the fastest peer: {'; '.join(losses) or 'no case'}")
    if fresh := leads(results, WITHOUT_REUSE):
        means = _mean(ahead, fresh), _mean(fresh, fresh)
        lines.append("Lead on large cases: {:.2f}x, and {:.2f}x with no buffer reused".format(*means))
    lines += [
        f"{name} moves {t.nbytes / t.seconds / 1e9:.0f} GB/s, {t.nbytes / t.seconds / t.copy:.0%} of a copy's"
        for name, row in results.items()
        if (t := _timed(row).get(OURS)) and t.copy
    ]
    lines += [line for contender in next(iter(results.values())) if (line := _costs(results, contender))]
    lines += [
        f"{c} on {name}: {why}" for name, row in results.items() for c, why in row.items() if isinstance(why, str)
    ]
    return "\n".join(lines)


def _mean(ahead: dict[str, Lead], names: Iterable[str]) -> float:
    return statistics.geometric_mean(ahead[name].ratio for name in names)


def _costs(results: Results, contender: str) -> str | None:
    """Compile time and peak memory. A formula's later sizes may reuse what its first one compiled."""
    timings = {name: timed[contender] for name, row in results.items() if contender in (timed := _timed(row))}
    firsts: dict[tuple[object, str], float] = {}
    for name, timing in timings.items():
        firsts.setdefault((CASES[name].formula, CASES[name].dtype), 1e3 * max(0, timing.first_call - timing.seconds))
    if not firsts:
        return None
    start, *later = firsts.values()
    parts = [f"first call in the process {start:.0f} ms"]
    if later:
        parts.append(f"of a new formula {statistics.median(later):.0f} ms (median), {max(later):.0f} ms (most)")
    maps = [timing for name, timing in timings.items() if SUITE_OF[name] == "elementwise"]
    if peaks := [timing.peak for timing in maps if timing.peak and timing.tier == "large"]:
        parts.append(f"peak memory of a large map {max(peaks):.2f}x its result")
    return f"{contender}: {'; '.join(parts)}"


def plot(lines: Iterable[Row], path: Path) -> None:
    """A dot for each case of a formula, with the workloads beside the others."""
    from matplotlib.figure import Figure

    dots = [row for row in lines if row["lead"] and SUITE_OF[row["case"]] in FORMULAS and row["case"] != OVERHEAD.name]
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, title in zip(figure.subplots(1, 2, sharex=True), ("Core cases", "Workloads"), strict=True):
        shown = [row for row in dots if (SUITE_OF[row["case"]] == "workloads") == (title == "Workloads")]
        names = [CASES[row["case"]].formula.__name__ for row in shown]
        formulas = list(dict.fromkeys(names))
        for tier in TIERS:
            pairs = [(row, name) for row, name in zip(shown, names, strict=True) if row["tier"] == tier]
            ratios, places = [float(row["lead"]) for row, _ in pairs], [formulas.index(name) for _, name in pairs]
            axes.scatter(ratios, places, 24, label=tier)
        axes.axvline(1, color="black", linewidth=1)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_yticks(range(len(formulas)), formulas)
        axes.set(title=title, xlabel="speed relative to the fastest peer", ylim=(len(formulas), -1))
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(TIERS))
    figure.savefig(path, dpi=100)
