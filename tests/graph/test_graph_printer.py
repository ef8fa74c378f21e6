"""A graph prints as the architecture page shows it, and without the caller's data."""

import re
from pathlib import Path

import numpy as np
from graph_support import I8, array_node, frozen, recorded_launches, running_total, viewed

from fuseops.graph import build
from fuseops.graph.node import in_order
from fuseops.graph.printer import format_graph, format_node, node_names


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
        "n0: int64[2] = array",
        "n1: int64[3, 2] = array",
        "n2: int64 = constant 7",
        "n3: int64[2] = view(n2) with strides (0,)",
        "n4: int64[3, 2] = update(n1, n3) at <shape (2,), strides (8,), offset 16>",
        "n5: int64[3, 2] = view(n4) with strides (-16, 8) from byte 32",
        "n6: float64 = call scan(n0, n5) with rounds=3, carries=1, sequences=1, checks=0",
        "    n0: int64[2] = array",
        "    n1: int64[2] = array",
        "    n2: int64[2] = map add(n0, n1)",
        "    return n2",
        "n7: int64[2] = item 0(n6)",
        "n8: int64[3, 2] = item 0(n6) stacked in <shape (3, 2), strides (16, 8), offset 0>",
        "return n7, n8",
    ]


def test_an_input_that_still_holds_its_array_does_not_show_it():
    secret = array_node(np.full(2, 12345, I8))
    assert format_node(secret, node_names(in_order([secret]))) == "n0: int64[2] = array"
