"""Draws docs/pictures/, from the benchmark's data file and from the code in the tutorial and the examples."""

import csv
import re
from pathlib import Path
from types import SimpleNamespace

from matplotlib.figure import Figure

from bench.runner import report

DOCS = Path(__file__).parent.parent / "docs"


def variables_of(page: str) -> SimpleNamespace:
    variables = {"__name__": "example"}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", (DOCS / page).read_text())), variables)
    return SimpleNamespace(**variables)


def grids(images: dict, colours: str) -> Figure:
    figure = Figure(figsize=(6, 2.35), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, colours, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def curves(lines: dict, width: float, **labels: str) -> Figure:
    figure = Figure(figsize=(5, 2.4), layout="constrained")
    axes = figure.subplots(subplot_kw=labels)
    for label, line in lines.items():
        axes.plot(*line, label=label, linewidth=width)
    if len(lines) > 1:
        axes.legend()
    return figure


def main() -> None:
    tutorial, ex = variables_of("tutorial.md"), variables_of("examples.md")
    waves = {"before": abs(ex.packet) ** 2, "after": ex.density, "barrier": ex.barrier}
    figures = {
        "gray_scott": grids({f"kill = {kill}": v for kill, (v, _) in tutorial.runs.items()}, "viridis"),
        "lorenz": curves({"path": (ex.x[:12_000], ex.z[:12_000])}, 0.4, xlabel="x", ylabel="z"),
        "ising": grids({f"T = {temperature}": spins for temperature, spins in ex.lattices.items()}, "gray"),
        "tunnelling": curves({name: (ex.place, y) for name, y in waves.items()}, 1.2, xlabel="x", ylabel="density"),
    }
    for name, figure in figures.items():
        figure.savefig(DOCS / "pictures" / f"{name}.png", dpi=90)
    with (DOCS / "formulas.csv").open() as file:
        report.plot(csv.DictReader(file), DOCS / "pictures" / "leads.png")


if __name__ == "__main__":
    main()
