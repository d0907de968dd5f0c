"""The point files that elastix takes and that transformix writes."""

from __future__ import annotations

import re

from lungreg.errors import InputError
from lungreg.io.points.found import Found


def read_elastix(text: str, what: str) -> Found | None:
    """None if the text is in neither form."""
    if head := re.match(r"\s*(index|point)[ \t]*\n\s*(\d+)[ \t]*\n", text):
        rows = [line.split() for line in text[head.end() :].split("\n") if line.strip()]
        if len(rows) != int(head[2]):
            raise InputError(f"{what} announces {head[2]} points, but holds {len(rows)}.")
        return Found(rows, [], "index0" if head[1] == "index" else "lps")
    if not re.match(r"\s*Point\s+\d+\s*;\s*InputIndex", text):
        return None
    # Of the five or six triples in a line, OutputPoint is the moved point, in mm.
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if moved := re.search(r"\bOutputPoint\s*=\s*\[([^\]]*)\]", line):
            rows.append(moved[1].split())
        elif line.strip():
            raise InputError(f"{what} has no OutputPoint in line {number}. Was it cut short?")
    return Found(rows, [], "lps")
