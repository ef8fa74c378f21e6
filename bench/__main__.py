"""Times fuseops beside each peer that is installed. Contenders take turns, each in a process of its own."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tqdm import tqdm

from bench import contenders, report
from bench.cases import CASES
from bench.measure import Timing, measure


def run(names: list[str], entrants: list[str]) -> report.Results:
    results: report.Results = {name: {} for name in names}
    with tqdm(total=len(names) * len(entrants), unit="case") as progress:
        for contender in entrants:
            progress.set_description(contender)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for name in names:
                    results[name][contender] = process.submit(measure, contender, name).result()
                    progress.update()
    return results


def main() -> int:
    installed = contenders.installed()
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    parser.add_argument("--cases", default="", metavar="REGEX", help="such as 'gelu' or 'small float32'")
    parser.add_argument("--contenders", nargs="+", choices=installed, default=installed, metavar="NAME")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every figure")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a plot of the leads")
    options = parser.parse_args()
    names = [name for name in CASES if re.search(options.cases, name)]
    if not names:
        parser.error(f"no case matches {options.cases!r}; one is named {next(iter(CASES))!r}")
    for path in (options.json, options.plot):
        if path and not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    results = run(names, options.contenders)
    print(report.table(results), report.summary(results), sep="\n\n")
    if missing := [name for name in contenders.CONTENDERS if name not in installed]:
        print(f"Not installed: {', '.join(missing)}")
    if options.json:
        rows = {n: {c: t._asdict() if isinstance(t, Timing) else t for c, t in r.items()} for n, r in results.items()}
        options.json.write_text(json.dumps(rows, indent=1) + "\n")
    if options.plot:
        report.plot(results, options.plot)
    return any(isinstance(row.get(contenders.OURS), str) for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
