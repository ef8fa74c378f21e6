"""Runs every test of the CUDA target on a GPU, in several processes and against a deadline, and reports what failed.

A fault on a device can spoil the rest of its process. So a process's first failure stands, and the tests that failed
after it, or that it never reached, run again in a new one.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
FIXTURES = re.compile(r"\b(cuda_runtime|upload)\b")
PATHS = sorted(ROOT.glob("tests/**/test_*.py"))
FILES = [path.relative_to(ROOT).as_posix() for path in PATHS if FIXTURES.search(path.read_text("utf-8"))]
"""Those that may have a test of the CUDA target. The others are not imported, so their libraries are not needed."""
RESULT = re.compile(r"^(\S*::.+?) (PASSED|SKIPPED|FAILED|ERROR)\b", re.MULTILINE)
GOOD = ("PASSED", "SKIPPED")
HANGS = ("-o", "faulthandler_timeout=90", "-o", "faulthandler_exit_on_timeout=true")


def pytest(args, root, seconds):
    """Its output, as far as it got."""
    command = [sys.executable, "-u", "-m", "pytest", "-p", "no:cacheprovider", "--color=no", "--rootdir", root, *args]
    try:
        done = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(errors="replace")
    return done.stdout.decode(errors="replace")


def work_through(tests, root, deadline):
    results = dict.fromkeys(tests, "NOT RUN")
    while tests and (seconds := deadline - time.monotonic()) > 0:
        output = pytest(["-v", "--tb=short", "--disable-warnings", *HANGS, *tests], root, seconds)
        found = {test: result for test, result in RESULT.findall(output) if test in results}
        results |= found
        if not (tests := [test for test in tests if found.get(test) not in GOOD]):
            break
        first = tests.pop(0)
        results[first] = found.get(first, "CRASHED" if time.monotonic() < deadline else "TIMED OUT")
        sections = re.split(r"(?m)^_+ (?=.+ _+$)", output)
        print(f"{results[first]} {first}\n{(sections[1] if first in found and sections[1:] else output)[-3000:]}")
    return results


def run(files, root, processes, seconds, marks=""):
    deadline = time.monotonic() + seconds
    listing = pytest(["--collect-only", "-q", "-m", marks, *files], root, seconds)
    tests = [line for line in listing.splitlines() if re.match(r"\S+\.py::", line)]
    if not tests or re.search(r"(?m)^ERROR", listing):
        print(listing)
        broken = {"collecting the tests": "ERROR"}
    else:
        broken = {}
    with ThreadPoolExecutor(processes) as pool:
        parts = pool.map(lambda start: work_through(tests[start::processes], root, deadline), range(processes))
        return broken | {test: result for part in parts for test, result in part.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", default=FILES)
    parser.add_argument("--processes", type=int, default=min(8, os.cpu_count()))
    parser.add_argument("--seconds", type=float, default=450)
    parser.add_argument("--emulator", action="store_true", help="try the same run with no GPU, at small sizes")
    options = parser.parse_args()
    os.environ |= {"FUSEOPS_TEST_GPU": "0" if options.emulator else "1", "NUMBA_ENABLE_CUDASIM": "0"}
    os.environ["FUSEOPS_TEST_PARITY"] = "1"
    probe = [sys.executable, "-c", "from fuseops.cuda.runtime import discovery; discovery.find()"]
    if options.emulator:
        print("On the emulator, so none of these results is a GPU's")
    elif (found := subprocess.run(probe, cwd=ROOT, capture_output=True, text=True)).returncode:
        return found.stderr.strip().rpartition("\n")[2] or "looking for a GPU crashed"
    results = run(options.files, ROOT, options.processes, options.seconds, "cuda")
    print(*(f"{result} {test}" for test, result in results.items() if result not in GOOD), sep="\n")
    print(", ".join(f"{count} {result.lower()}" for result, count in Counter(results.values()).items()))
    return not set(results.values()) <= set(GOOD)


if __name__ == "__main__":
    sys.exit(main())
