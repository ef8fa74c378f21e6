"""Writes the files of constants."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from tools.coefficients import tables

FOLDER = Path(__file__).parents[2] / "fuseops" / "scalar" / "math"


def write(name: str, texts: Iterator[str]) -> None:
    title = '"""Constants for each float width, lowest power first. Written by tools/coefficients: do not edit."""\n'
    (FOLDER / name).write_text("\n".join([title, "# fmt: off\n", *texts]))


if __name__ == "__main__":
    write("coefficients.py", tables.elementary_tables())
    write("special_coefficients.py", tables.special_tables())
    write("gamma_coefficients.py", tables.gamma_tables())
    write("bessel_coefficients.py", tables.bessel_tables())
    write("piecewise_coefficients.py", tables.piecewise_tables())
