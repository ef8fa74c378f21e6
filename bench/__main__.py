"""Times fuseops beside each peer that is installed. Contenders take turns, each in a process of its own."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from bench import contenders, gpu, gpu_cases, gpu_contenders, gpu_report, report
from bench.cases import CASES
from bench.measure import Timing, expect, measure, shorten


def run(names: list[str], entrants: list[str], is_quick: bool) -> report.Results:
    results: report.Results = {name: {} for name in names}
    expected = {name: expect(name) for name in tqdm(names, "NumPy's results", unit="case")}
    with tqdm(total=len(names) * len(entrants), unit="case") as progress:
        for contender in entrants:
            progress.set_description(contender)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), shorten if is_quick else None) as process:
                for name in names:
                    results[name][contender] = process.submit(measure, contender, name, expected[name]).result()
                    progress.update()
    return results


def cpu_half(names: list[str], entrants: list[str], plot: Path | None, is_quick: bool) -> tuple[dict[str, Any], bool]:
    """Prints its report. Gives the figures to save, and whether fuseops failed a case."""
    results = run(names, entrants, is_quick)
    print(report.table(results), report.summary(results), sep="\n\n")
    if missing := [name for name in contenders.CONTENDERS if name not in contenders.installed()]:
        print(f"Not installed: {', '.join(missing)}")
    if plot:
        report.plot(results, plot)
    rows = {n: {c: t._asdict() if isinstance(t, Timing) else t for c, t in r.items()} for n, r in results.items()}
    return rows, any(isinstance(row.get(contenders.OURS), str) for row in results.values())


def gpu_half(device: str, names: list[str], peers: list[str]) -> tuple[dict[str, Any], bool]:
    results = gpu.run(names, peers)
    print(f"On {device}", gpu_report.table(results), gpu_report.summary(results), sep="\n\n", flush=True)
    return {f"GPU: {name}": row for name, row in gpu_report.as_json(results).items()}, gpu_report.has_failed(results)


def main() -> int:
    installed = contenders.installed()
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--cases", default="", metavar="REGEX", help="such as 'gelu' or 'small float32'")
    parser.add_argument("--workloads", action="store_true", help="of the CPU's cases, only the thirty workloads")
    everyone = list(dict.fromkeys([*installed, *gpu_contenders.PEERS]))
    parser.add_argument("--contenders", nargs="+", choices=everyone, default=everyone, metavar="NAME")
    parser.add_argument("--only", choices=["cpu", "gpu"], help="one half; the GPU's takes under eight minutes")
    parser.add_argument("--quick", action="store_true", help="check the CPU's results, and time them only roughly")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a plot of the leads")
    options = parser.parse_args()
    device = None if options.only == "cpu" else gpu.device_name()
    if options.only == "gpu" and not device:
        parser.error("no GPU was found, or numba-cuda is not installed")
    on_cpu, on_gpu = list(CASES) * (options.only != "gpu"), list(gpu_cases.CASES) * bool(device)
    names, gpu_names = ([name for name in half if re.search(options.cases, name)] for half in (on_cpu, on_gpu))
    names = [name for name in names if CASES[name].group == "workloads" or not options.workloads]
    if not names and not gpu_names:
        parser.error(f"no case matches {options.cases!r}; one is named {(on_cpu or on_gpu)[0]!r}")
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    if not device and not options.only:
        print("No GPU was found, so only the CPU half runs.\n")
    halves = [gpu_half(device, gpu_names, options.contenders)] if device and gpu_names else []
    if names and (entrants := [name for name in options.contenders if name in installed]):
        halves.append(cpu_half(names, entrants, options.plot, options.quick))
    if options.json:
        options.json.write_text(json.dumps({n: row for rows, _ in halves for n, row in rows.items()}, indent=1) + "\n")
    return any(failed for _, failed in halves)


if __name__ == "__main__":
    sys.exit(main())
