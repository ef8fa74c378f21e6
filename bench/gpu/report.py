"""The GPU half's table and summary."""

from __future__ import annotations

import statistics
from typing import Any

from tabulate import tabulate

from bench.gpu.cases import COPY, LADDERS
from bench.gpu.contenders import CONTENDERS, COPIER, ON_CPU, OURS, PEERS, REFERENCE, WITH_TRANSFERS
from bench.gpu.measure import Figure, Results
from bench.runner.report import _microseconds


def _seconds(results: Results, name: str) -> dict[str, float]:
    return {who: found.seconds for who, found in results.get(name, {}).items() if isinstance(found, Figure)}


def _bandwidth(found: Figure | str | None) -> float | None:
    return found.nbytes / found.seconds if isinstance(found, Figure) else None


def _lead(seconds: dict[str, float]) -> float | None:
    peers = [seconds[peer] for peer in PEERS if peer in seconds]
    return min(peers) / seconds[OURS] if peers and OURS in seconds else None


def table(results: Results) -> str:
    columns = [who for who in CONTENDERS if who != COPIER and any(who in row for row in results.values())]
    peak, rows = _bandwidth(results[COPY.name].get(COPIER)), []
    for name in (name for name in results if name != COPY.name):
        seconds, ours = _seconds(results, name), _bandwidth(results[name].get(OURS))
        times = [_microseconds(seconds[who]) if who in seconds else "-" for who in columns]
        lead = _lead(seconds)
        rows.append([name, *times, f"{lead:.2f}x" if lead else "-", f"{ours / peak:.0%}" if ours and peak else "-"])
    headers, align = ["microseconds", *columns, "lead", "of copy"], ["left"] + ["right"] * (len(columns) + 2)
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=align)


def _overtaking(results: Results, formula: str, contender: str) -> str:
    """The least size from which the contender beats the CPU at every size that both ran."""
    rungs = {size: _seconds(results, case.name) for size, case in LADDERS[formula].items()}
    wins = {size: row[contender] < row[ON_CPU] for size, row in rungs.items() if contender in row and ON_CPU in row}
    sizes = [size for size in wins if all(won for larger, won in wins.items() if larger >= size)]
    return f"from {sizes[0]:,} elements" if sizes else "at no size that was timed"


def summary(results: Results) -> str:
    peak = _bandwidth(results[COPY.name].get(COPIER))
    lines = [f"Copy bandwidth, read and written: {peak / 1e9:,.0f} GB/s"] if peak else []
    for formula in LADDERS:
        resident, moved = (_overtaking(results, formula, contender) for contender in (OURS, WITH_TRANSFERS))
        lines.append(f"{formula} overtakes the CPU {resident} with resident data, and {moved} with transfers")
    leads = {name: lead for name in results if (lead := _lead(_seconds(results, name)))}
    if leads:
        mean = statistics.geometric_mean(leads.values())
        lines.append(f"Lead over the fastest peer, as a geometric mean of {len(leads)} cases: {mean:.2f}x")
        lines.append(f"Behind the fastest peer: {'; '.join(n for n, lead in leads.items() if lead < 1) or 'no case'}")
    for name, row in results.items():
        lines += [f"{who} on {name}: {why}" for who, why in row.items() if isinstance(why, str)]
        if isinstance(row.get(REFERENCE), str):
            lines.append(f"The results of {name} were not checked")
    return "\n".join(lines)


def as_json(results: Results) -> dict[str, Any]:
    def entry(found: Figure | str | None) -> Any:
        return {"seconds": found.seconds, "nbytes": found.nbytes} if isinstance(found, Figure) else found

    return {name: {who: entry(found) for who, found in row.items()} for name, row in results.items()}


def has_failed(results: Results) -> bool:
    return any(isinstance(row.get(who), str) for row in results.values() for who in (OURS, WITH_TRANSFERS))
