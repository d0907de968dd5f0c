"""The settings of the supervoxel method."""

from __future__ import annotations

from dataclasses import dataclass

from lungreg.errors import InputError
from lungreg.settings.declaration import setting
from lungreg.settings.registration import PARTS, RegistrationSettings

_MOST_STEPS = 15


@dataclass(frozen=True)
class SupervoxelSettings(RegistrationSettings):
    method = "supervoxel"
    maps = (*RegistrationSettings.maps, "supervoxels")
    per_level = ("parts", "voxel_mm", "supervoxel_voxels", "reach_voxels", "step_voxels")
    deep_levels = (("lungs", 2.5, 100, 5, 1),)
    wide_levels = ("body", 8, 125, 7, 1), ("lungs", 5, 216, 20, 2)

    parts: tuple[str, ...] = setting(
        ("body", "lungs", "lungs", "lungs"), "Parts", "What each level of the search covers.", choices=PARTS
    )
    voxel_mm: tuple[float, ...] = setting(
        (5.0, 4.0, 3.0, 2.5), "Voxels", "Voxel size on each level of the search.", unit="mm", limits=(1, 20)
    )
    supervoxel_voxels: tuple[int, ...] = setting(
        (150, 216, 200, 125), "Supervoxel size", "Voxels in a typical supervoxel.", unit="voxels", limits=(8, 10_000)
    )
    reach_voxels: tuple[float, ...] = setting(
        (5.0, 14.0, 7.0, 3.0),
        "Search radius",
        "Largest displacement tried along each axis (M).",
        unit="voxels",
        limits=(0.25, 60),
    )
    step_voxels: tuple[float, ...] = setting(
        (1.0, 2.0, 1.0, 1.0),
        "Label step",
        "Distance between the displacements tried (d), in whole quarters of a voxel.",
        unit="voxels",
        limits=(0.25, 4),
    )
    compactness_hu: float = setting(
        200.0,
        "Compactness",
        "More gives rounder supervoxels, less makes them follow faint borders (m).",
        unit="HU",
        limits=(10, 10_000),
    )
    slic_rounds: int = setting(3, "SLIC rounds", "Times that voxels are assigned to supervoxels.", limits=(1, 50))
    samples: int = setting(48, "Samples", "Voxels compared in each supervoxel, or 0 for all.", limits=(0, 10_000))
    patch_sigma_voxels: float = setting(
        0.9, "Patch size", "Standard deviation of the weights in MIND's patches.", unit="voxels", limits=(0.1, 10)
    )
    regularise_total: bool = setting(
        True, "Regularise the total", "Charge for the earlier levels' displacement too, not only for this level's."
    )
    kappa: float = setting(0.008, "Regularisation", "Weight of smoothness in the search (kappa).", limits=(1e-4, 1))
    relaxation: float = setting(
        0.85,
        "Relaxation threshold",
        "Neighbours less alike than this may slide apart (v). 0.85 is a difference of 300 HU; 0 keeps every edge.",
        limits=(0, 0.99),
    )
    relaxation_width: float = setting(
        0.0, "Relaxation width", "Width of a sigmoid in place of the threshold, or 0 for none.", limits=(0, 1)
    )
    relaxed_share: float = setting(
        0.1, "Relaxed weight", "Share of its weight that an edge between unlike neighbours keeps.", limits=(0, 1)
    )
    filter_radius: int = setting(
        4, "Filter radius", "Radius of the guided filter's window, or 0 for no filter.", unit="voxels", limits=(0, 15)
    )
    filter_smoothness: float = setting(
        0.1, "Filter smoothness", "More smooths the field across stronger borders (sigma).", limits=(1e-5, 100)
    )
    symmetric: bool = setting(False, "Both directions", "Search both ways and average each with the other's inverse.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for reach, step in zip(self.reach_voxels, self.step_voxels, strict=True):
            if step * 4 % 1:
                raise InputError(f"The setting step_voxels must be in whole quarters of a voxel, not {step:g}.")
            if not 1 <= reach // step <= _MOST_STEPS:
                raise InputError(
                    f"The setting reach_voxels must be 1 to {_MOST_STEPS} steps, not {reach:g} with steps of {step:g}."
                )
