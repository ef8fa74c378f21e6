"""Times fuseops beside each peer that is installed. Contenders take turns, each in a process of its own."""

from __future__ import annotations

import argparse
import importlib.util
import json
import multiprocessing
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info
from tqdm import tqdm

from bench.gpu import cases as gpu_cases
from bench.gpu import contenders as gpu_contenders
from bench.gpu import measure as gpu
from bench.gpu import report as gpu_report
from bench.runner import report
from bench.runner.case import LIBRARIES, OURS
from bench.runner.measure import Timing, expect, measure, shorten
from bench.runner.suites import CASES, FORMULAS, SUITE_OF, SUITES

INSTALLED = [name for name, module in LIBRARIES.items() if importlib.util.find_spec(module)]
QUICK_CONTENDERS = [OURS, "numpy", "numexpr", "numba", "jax.jit"]
"""`torch.compile` alone would take the quick mode's two minutes to compile."""
OPENBLAS_OVERRIDES = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"
"""The benchmark runs without these, so that OpenBLAS has this processor's own kernels."""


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


def cpu_half(names: list[str], entrants: list[str], options: argparse.Namespace) -> tuple[dict[str, Any], bool]:
    """Prints its report. Gives the figures to save, and whether fuseops failed a case."""
    results = run(names, entrants, options.quick)
    print(report.table(results), report.summary(results), sep="\n\n")
    for blas in (each for each in threadpool_info() if each["internal_api"] == "openblas"):
        print(f"OpenBLAS {blas['version']} ran its {blas['architecture']} kernels.")
    if missing := [name for name in LIBRARIES if name not in INSTALLED]:
        print(f"Not installed: {', '.join(missing)}")
    if options.csv:
        report.save(report.rows(results), options.csv)
    if options.plot:
        report.plot(report.rows(results), options.plot)
    rows = {n: {c: t._asdict() if isinstance(t, Timing) else t for c, t in r.items()} for n, r in results.items()}
    return rows, any(isinstance(row.get(OURS), str) for row in results.values())


def gpu_half(device: str, names: list[str], peers: list[str]) -> tuple[dict[str, Any], bool]:
    results = gpu.run(names, peers)
    print(f"On {device}", gpu_report.table(results), gpu_report.summary(results), sep="\n\n", flush=True)
    return {f"GPU: {name}": row for name, row in gpu_report.as_json(results).items()}, gpu_report.has_failed(results)


def chosen(suites: list[str], is_sample: bool) -> list[str]:
    """The CPU's cases in some suites, where `formulas` stands for several."""
    wanted = {*suites, *FORMULAS} if "formulas" in suites else set(suites)
    names = [name for name in CASES if SUITE_OF[name] in wanted]
    return [name for name in names if not is_sample or re.search(SUITES[SUITE_OF[name]].quick, name)]


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--cases", default="", metavar="REGEX", help="such as 'gelu' or 'small float32'")
    suites = [*SUITES, "formulas"]
    parser.add_argument("--suites", nargs="+", choices=suites, metavar="NAME", help=f"on the CPU: {', '.join(suites)}")
    parser.add_argument("--workloads", action="store_const", const=["workloads"], dest="suites", help="that suite")
    everyone = list(dict.fromkeys([*INSTALLED, *gpu_contenders.PEERS]))
    parser.add_argument("--contenders", nargs="+", choices=everyone, metavar="NAME")
    parser.add_argument("--only", choices=["cpu", "gpu"], help="one half; the GPU's takes under eight minutes")
    parser.add_argument("--quick", action="store_true", help="rough times; alone, a sample that takes two minutes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="save the CPU's times and leads")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a plot of the leads")
    options = parser.parse_args()
    if any([os.environ.pop(name, None) for name in OPENBLAS_OVERRIDES]):  # OpenBLAS has read them already
        return subprocess.call(sys.orig_argv, executable=sys.executable)
    is_sample = options.quick and not options.cases and not options.suites
    contenders = options.contenders or (QUICK_CONTENDERS if is_sample else everyone)
    half = options.only or ("cpu" if is_sample or options.suites else None)
    device = None if half == "cpu" else gpu.device_name()
    if options.only == "gpu" and not device:
        parser.error("no GPU was found, or numba-cuda is not installed")
    on_cpu = [] if half == "gpu" else chosen(options.suites or list(SUITES), is_sample)
    on_gpu = list(gpu_cases.QUICK if options.quick else gpu_cases.CASES) if device else []
    names, gpu_names = ([name for name in each if re.search(options.cases, name)] for each in (on_cpu, on_gpu))
    if not names and not gpu_names:
        parser.error(f"no case matches {options.cases!r}; one is named {(on_cpu or on_gpu)[0]!r}")
    for path in (options.json, options.csv, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    if not device and not half:
        print("No GPU was found, so only the CPU half runs.\n")
    halves = [gpu_half(device, gpu_names, contenders)] if device and gpu_names else []
    if names and (entrants := [name for name in contenders if name in INSTALLED]):
        halves.append(cpu_half(names, entrants, options))
    if options.json:
        options.json.write_text(json.dumps({n: row for rows, _ in halves for n, row in rows.items()}, indent=1) + "\n")
    return any(failed for _, failed in halves)


if __name__ == "__main__":
    sys.exit(main())
