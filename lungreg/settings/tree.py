"""The settings of the tree method."""

from __future__ import annotations

from dataclasses import dataclass

from lungreg.errors import InputError
from lungreg.settings.declaration import setting
from lungreg.settings.registration import PARTS, RegistrationSettings


@dataclass(frozen=True)
class TreeSettings(RegistrationSettings):
    method = "tree"
    maps = (*RegistrationSettings.maps, "hyper_label")
    per_level = ("parts", "voxel_mm", "grid_mm", "step_mm", "radius")
    deep_levels = ("lungs", 2.5, 15, 2.5, 7), ("lungs", 2, 10, 2, 4)
    wide_levels = ("body", 8, 40, 8, 7), ("lungs", 5, 30, 10, 10)

    parts: tuple[str, ...] = setting(
        ("body", "lungs", "lungs", "lungs"), "Parts", "What each level of the search covers.", choices=PARTS
    )
    voxel_mm: tuple[float, ...] = setting(
        (5.0, 4.0, 2.5, 3.0), "Voxels", "Voxel size on each level of the search.", unit="mm", limits=(0.8, 20)
    )
    grid_mm: tuple[float, ...] = setting(
        (25.0, 24.0, 15.0, 12.0), "Grid spacing", "Distance between control points.", unit="mm", limits=(3, 60)
    )
    step_mm: tuple[float, ...] = setting(
        (5.0, 8.0, 5.0, 3.0), "Label step", "Distance between the displacements tried.", unit="mm", limits=(0.4, 20)
    )
    radius: tuple[int, ...] = setting(
        (5, 7, 5, 3), "Search radius", "Steps tried each way along each axis.", unit="steps", limits=(1, 15)
    )
    slice_ratio: float = setting(1.0, "Slice ratio", "Multiplies all these sizes from head to foot.", limits=(1, 5))
    cost: str = setting(
        "descriptor",
        "Cost",
        "Compare self-similarity descriptors, which ignore contrast, or HU by absolute difference.",
        choices=("descriptor", "sad"),
    )
    samples: int = setting(64, "Samples", "Voxels compared at each control point (K).", limits=(1, 4096))
    alpha: float = setting(0.2, "Regularisation", "Weight of smoothness in the search (alpha).", limits=(0, 1e4))
    slip_strain: float = setting(
        0.4,
        "Slip strain",
        "Beyond this strain the regulariser grows only linearly, so that lobes can slide. 0 keeps it quadratic.",
        limits=(0, 10),
    )
    trees: int = setting(2, "Trees", "With more than one, marginals are summed over perturbed trees.", limits=(1, 16))
    tree_edges: str = setting(
        "image", "Tree edges", "Join neighbours that look alike, or random ones.", choices=("image", "random")
    )
    labels: str = setting(
        "dense",
        "Labels",
        "Try every displacement within reach, or only those along the three axes, twice on each level.",
        choices=("dense", "axial"),
    )
    optimiser: str = setting(
        "tree",
        "Optimiser",
        "Min-sum on the tree, or graph cuts between all neighbours, which take far longer.",
        choices=("tree", "graph-cut"),
    )
    spline_order: int = setting(1, "Spline order", "B-spline order between control points.", limits=(1, 3))
    symmetric: bool = setting(True, "Both directions", "Search both ways and meet half way.")
    beta: float = setting(
        1.0, "Hyper-label regularisation", "Weight of the hyper-labels' smoothness (beta).", limits=(0, 1e4)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for voxel, grid, step in zip(self.voxel_mm, self.grid_mm, self.step_mm, strict=True):
            if not (_divides(voxel, grid) and _divides(step, grid) and _divides(*sorted((voxel, step)))):
                raise InputError(
                    f"A grid of {grid:g} mm, voxels of {voxel:g} mm and steps of {step:g} mm do not fit together: "
                    "each must be a whole multiple of the smaller ones, and the grid the largest."
                )
            if step < voxel and self.cost == "descriptor":
                raise InputError(f"Descriptors cannot take steps of {step:g} mm, less than the voxels ({voxel:g} mm).")


def _divides(small: float, large: float) -> bool:
    return small <= large and abs(large / small - round(large / small)) < 1e-6
