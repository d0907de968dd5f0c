"""Slicer's markups files: `.mrk.json` both ways, and `.fcsv`, which is read as a table."""

from __future__ import annotations

import json

from lungreg.errors import InputError
from lungreg.io.points.found import Found
from lungreg.io.tables import table_text

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)

type Labelled = list[tuple[str, list[float]]]


def read_markups(text: str, what: str) -> Found:
    try:
        markups = json.loads(text)["markups"]
        if len(markups) != 1:
            raise InputError(f"{what} holds {len(markups)} markups; one point list is needed.")
        markup = markups[0]
        units = markup.get("coordinateUnits", "mm")
        if (units if isinstance(units, str) else units[0]) != "mm":
            raise InputError(f"{what} is in {units}; millimetres are needed.")
        points = markup.get("controlPoints", [])
        for n, point in enumerate(points, 1):
            if point.get("positionStatus", "defined") != "defined":
                raise InputError(f"{what} has a point that was never placed: number {n}.")
        frame = {"LPS": "lps", "RAS": "ras"}[markup.get("coordinateSystem", "LPS")]  # the schema's default
        labels = ["" if point.get("label") is None else str(point["label"]) for point in points]
        return Found([point["position"] for point in points], labels, frame)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{what} is damaged, or is not a markups file of Slicer.") from error


def markups_text(points: Labelled) -> str:
    control_points = [{"label": label, "position": position} for label, position in points]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": control_points}
    return json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=2)


def fcsv_text(points: Labelled) -> str:
    columns = ["id", "x", "y", "z", "ow", "ox", "oy", "oz", "vis", "sel", "lock", "label", "desc"]
    cells = [(n, *position, 0, 0, 0, 1, 1, 1, 0, label, "") for n, (label, position) in enumerate(points, 1)]
    table = table_text([dict(zip(columns, row, strict=True)) for row in cells]).replace("\r\n", "\n")
    return f"# Markups fiducial file version = 5.0\n# CoordinateSystem = LPS\n# columns = {table}"
