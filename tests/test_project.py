"""The manual's examples, the demo, the benchmark, the order of imports, and the docstrings."""

import csv
import doctest
import graphlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import grimp
import numpy as np
import pytest
from support import THOROUGH

import fuseops

ROOT = Path(__file__).parent.parent


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.defaults
@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
@pytest.mark.breaks
def test_examples_run_and_links_resolve(page, tmp_path):
    text = page.read_text()
    (script := tmp_path / "example.py").write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)))
    exec(compile(script.read_text(), script, "exec"), {"__name__": "example"})
    for link, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{link}#{anchor}"


def test_the_list_of_what_fuses_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "what_fuses.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/what_fuses.py"


@pytest.mark.skipif(not THOROUGH, reason="it takes 12 s")
@pytest.mark.defaults
@pytest.mark.breaks
def test_the_list_of_functions_with_no_gradient_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "without_gradients.py"))
    assert tool["PAGE"].read_text() == tool["page"](), "run python tools/without_gradients.py"


IMPORTS = grimp.build_graph("fuseops", include_external_packages=True, cache_dir=None)
"""It counts the imports for typing, and those inside functions."""


def test_imports_have_no_cycle():
    edges = {name: IMPORTS.find_modules_directly_imported_by(name) for name in IMPORTS.modules}
    assert "fuseops.trace.tracer" in graphlib.TopologicalSorter(edges).static_order()


def test_numba_is_imported_only_where_kernels_are_compiled():
    users = IMPORTS.find_modules_that_directly_import("numba")
    assert {name for name in users if ".numba." not in name} == {"fuseops.cuda.toolkit"}


@pytest.mark.parametrize("module", [fuseops, fuseops.nn, fuseops.random, fuseops.scalar, fuseops.cuda])
def test_public_names_have_docstrings(module):
    public = {name: getattr(module, name) for name in module.__all__}
    public |= {name: getattr(fuseops.Fused, name) for name in ("explain", "as_ufunc") if module is fuseops}
    assert [name for name, thing in public.items() if not getattr(thing, "__wrapped__", thing).__doc__] == []


def test_the_examples_in_docstrings():
    public, runner = {name: getattr(fuseops, name) for name in fuseops.__all__}, doctest.DocTestRunner()
    for name, thing in public.items():
        runner.run(doctest.DocTestParser().get_doctest(thing.__doc__, public | {"np": np}, name, None, 0))
    assert runner.tries and not runner.failures


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"(?m)^::: fuseops\.(\w+)$", (ROOT / "docs" / "api.md").read_text())
    assert sorted(listed) == sorted(fuseops.__all__)


TYPED = """
import numpy as np
from fuseops import fuse, nn

class Model:
    @fuse(strict=True)
    def step(self, dt: float) -> int:
        return 1

@fuse
def scale(x: float, *, k: int = 2) -> str:
    return ""

result: str = scale(1.0, k=3) + scale(1.0, out=np.ones(1))
count: int = Model().step(0.5) + Model.step(Model(), 0.5) + Model().step.stats().plain
scale(1.0, k="3")  # wrong
Model().step("soon")  # wrong
count = scale(1.0)  # wrong
nn.relu()  # wrong
"""


def test_type_checkers_see_the_functions_signature(monkeypatch, tmp_path):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    (script := tmp_path / "typed.py").write_text(TYPED)
    found = {int(line) for line in re.findall(r"typed.py:(\d+): error", api.run([str(script)])[0])}
    assert found == {number for number, line in enumerate(TYPED.split("\n"), 1) if "wrong" in line}


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs" / "architecture.md").read_text())
    assert named and [name for name in named if not any((at / name).exists() for at in (ROOT, ROOT / "fuseops"))] == []


def run(*args):
    return subprocess.run([sys.executable, "-m", *args], cwd=ROOT, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", ["classifier", "recurrent", "curve_fit", "jacobians", "convnet"])
def test_examples_reach_their_goals(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out


def test_gpt2_gives_numpys_tokens_as_its_cache_grows():
    gpt2, rng, width = runpy.run_path(str(ROOT / "examples" / "gpt2.py")), np.random.default_rng(0), 16
    sides = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    weights = {f"h.0.{name}": (m * width, n * width) for name, (m, n) in sides.items()}
    weights |= dict.fromkeys(["h.0.ln_1", "h.0.ln_2", "ln_f"], (width,))
    shapes = {f"{name}.weight": shape for name, shape in (weights | {"wte": (50, width), "wpe": (40, width)}).items()}
    shapes |= {f"{name}.bias": shape[-1:] for name, shape in weights.items()}
    model = gpt2["arranged"]({name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}, 1)
    got, want = (gpt2["generate"](gpt2[step], model, 2, range(19), 12)[0] for step in ("fused_forward", "forward"))
    assert got == want and len(set(want)) > 1
    assert gpt2["fused_forward"].stats().replayed >= 8


def test_the_demo():
    assert re.search(r"(?s)1 kernel, 0 breaks.*matches NumPy.*speed-up: [\d.]+x.*devices: +CPU", run("fuseops"))


def test_the_benchmark_checks_and_reports(tmp_path):
    cases = (
        "(small|64x10|16x64|100x10|200x5x2|32x16x32) (float|int)32|(planck 3x|wet_bulb 101|kalman 101x5|focal_grad 11x)"
        "|dimuons 1000 |group_scores 1000x"
    )
    files = ["--json", tmp_path / "times.json", "--csv", tmp_path / "times.csv", "--plot", tmp_path / "leads.png"]
    report = run("bench", "--only", "cpu", "--quick", "--cases", cases, "--contenders", "fuseops", "numpy", *files)
    times = json.loads((tmp_path / "times.json").read_text())
    assert len(times) == 31 and all(timing["seconds"] > 0 for row in times.values() for timing in row.values())
    assert [row["case"] for row in csv.DictReader((tmp_path / "times.csv").read_text().splitlines())] == list(times)
    assert "geometric mean" in report and (tmp_path / "leads.png").read_bytes().startswith(b"\x89PNG")
