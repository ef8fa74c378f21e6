"""A graph prints as the architecture page shows it."""

import re
from pathlib import Path

import numpy as np
from graph_support import I8, array_node, frozen, recorded_launches, running_total, viewed

from fuseops.graph import build
from fuseops.graph.printer import format_graph


def test_the_architecture_page_lists_its_softmax_as_it_prints(monkeypatch):
    page, launches = (
        (Path(__file__).parents[2] / "docs" / "architecture.md").read_text(),
        recorded_launches(monkeypatch),
    )
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], {"__name__": "example"})
    ((request, *_),) = launches
    assert f"```text\n{format_graph(request.graph)}\n```" in page


def test_updates_and_scans():
    x = array_node(np.zeros((3, 2), I8))
    written = build.update(x, [(viewed(x, lambda x: x[1]).layout, build.constant(7, I8))])
    _, last, stacked = running_total(viewed(written, lambda x: x[::-1]), array_node(np.zeros(2, I8)))
    assert format_graph(frozen([last, stacked])[0]).splitlines() == [
        "n0: int64[2] = input",
        "n1: int64[3, 2] = input",
        "n2: int64 = const 7",
        "n3: int64[2] = view(n2) with strides (0,)",
        "n4: int64[3, 2] = update(n1, n3) at <shape (2,), strides (8,), offset 16>",
        "n5: int64[3, 2] = view(n4) with strides (-16, 8) from byte 32",
        "n6: float64 = scan(n0, n5) with rounds=3, carries=1, sequences=1, checks=0",
        "    n0: int64[2] = input",
        "    n1: int64[2] = input",
        "    n2: int64[2] = map add(n0, n1)",
        "    return n2, n0",
        "n7: int64[2] = item 0(n6)",
        "n8: int64[3, 2] = item 0(n6) stacked in <shape (3, 2), strides (16, 8), offset 0>",
        "return n7, n8",
    ]
