"""Fields as one transform sequence file (`.seq.nrrd`), which Slicer plays in its sequence browser."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Array
from lungreg.io.output import output_file


def write_field_sequence(fields: Sequence[Field], labels: Sequence[str], path: str | os.PathLike[str]) -> None:
    """Write resampling fields that share a grid, in the layout of `vtkMRMLTransformSequenceStorageNode`.

    SimpleITK cannot write a NRRD axis of the kind "list", so the header is made here.
    """
    grid = fields[0].grid
    if not all(field.grid.matches(grid) for field in fields):
        raise ValueError("The fields of a sequence must share one grid.")
    header = [
        "NRRD0005",
        "type: float",
        "dimension: 5",
        "space: left-posterior-superior",
        f"sizes: 3 {' '.join(map(str, grid.size))} {len(fields)}",
        f"space directions: none {' '.join(map(_vector, grid.index_to_mm[:3, :3].T))} none",
        "kinds: vector domain domain domain list",
        'labels: "" "" "" "" "phase"',
        "endian: little",
        "encoding: raw",
        f"space origin: {_vector(grid.origin_mm)}",
        "measurement frame: (1,0,0) (0,1,0) (0,0,1)",
        "axis 3 index type:=text",
        f"axis 3 index values:={' '.join(map(_escaped, labels))}",
        "displacement field type:=resampling",
        "intent_code:=1006",
    ]
    with output_file(path) as file, file.open("wb") as stream:
        stream.write("\n".join([*header, "", ""]).encode())
        for field in fields:
            stream.write(field.vectors_mm.astype("<f4", copy=False).data)


def _vector(values: Array) -> str:
    return f"({','.join(map(repr, values.tolist()))})"


def _escaped(label: str) -> str:
    """A label as one word of the header, which `vtkMRMLNode::URLDecodeString` turns back."""
    return re.sub(r"[\s\\]", "%20", label.replace("%", "%25"))
