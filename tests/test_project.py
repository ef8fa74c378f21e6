"""The manual's examples, the demo, the benchmark, and the order of imports."""

import ast
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["errors", "scalar", "graph", "fusion", "native", "cpu", "cuda", "trace"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), {"__name__": "example"})
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists()


def test_the_list_of_what_fuses_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "what_fuses.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/what_fuses.py"


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_run_one_way(layer):
    allowed = set(LAYERS[: LAYERS.index(layer)]) - {"cpu", "cuda"} | {layer}
    for path in (ROOT / "fuseops" / layer).rglob("*.py"):
        imports = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert {name.split(".")[1] for name in imports if name.startswith("fuseops")} <= allowed, path
        assert path.name == "jit.py" or not any(name.startswith("numba") for name in imports), path


def run(*args):
    return subprocess.run([sys.executable, "-m", *args], cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["classifier", "recurrent", "curve_fit"])
def test_examples_reach_their_goals(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


def test_the_demo():
    assert re.search(r"(?s)1 kernel, 0 breaks.*matches NumPy.*speed-up: [\d.]+x.*devices: +CPU", run("fuseops"))


def test_the_benchmark_checks_and_reports(tmp_path):
    cases = "(small|64x10|16x64|100x10|200x5x2|32x16x32) (float|int)32"
    files = ["--json", tmp_path / "times.json", "--plot", tmp_path / "leads.png"]
    report = run("bench", "--only", "cpu", "--cases", cases, "--contenders", "fuseops", "numpy", *files)
    times = json.loads((tmp_path / "times.json").read_text())
    assert len(times) == 24 and all(timing["seconds"] > 0 for row in times.values() for timing in row.values())
    assert "geometric mean" in report and (tmp_path / "leads.png").read_bytes().startswith(b"\x89PNG")
