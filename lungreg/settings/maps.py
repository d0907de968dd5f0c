"""The ventilation maps by name, and how they are made. Panels and `--help` read this with the standard library alone."""

from __future__ import annotations

from dataclasses import dataclass, field

from lungreg.errors import InputError


@dataclass(frozen=True)
class MapKind:
    label: str
    quantity: str
    units: str
    """A UCUM code: "1" for a ratio."""
    help: str
    reads_density: bool = True
    """Whether the map compares the two scans' HU, which contrast agent in one of them forbids."""
    is_amount: bool = False
    """Whether a value belongs to its whole voxel, so that resampling must keep the sum."""

    @property
    def is_specific(self) -> bool:
        """Whether a value is per unit of exhale air, and not of exhale volume."""
        return self.quantity == _SPECIFIC


_VOLUME_CHANGE = "fractional volume change"
_SPECIFIC = "specific ventilation"

MAPS = {
    "combined": MapKind("Combined", _VOLUME_CHANGE, "1", "Volume change from the motion and the densities together."),
    "hyper-label": MapKind("Hyper-label", _VOLUME_CHANGE, "1", "Volume change as a label of the Markov random field."),
    "jacobian": MapKind("Jacobian", _VOLUME_CHANGE, "1", "Volume change from the motion alone.", reads_density=False),
    "density": MapKind("Density", _VOLUME_CHANGE, "1", "Volume change from the densities alone."),
    "specific": MapKind("Specific", _SPECIFIC, "1", "Air gained per unit of exhale air, from the densities."),
    "corrected-jacobian": MapKind(
        "Corrected Jacobian", _SPECIFIC, "1", "Air gained per unit of exhale air, from the motion and the densities."
    ),
    "absolute": MapKind(
        "Absolute", "air gained", "ml", "Air gained by each voxel; sums to the breath.", is_amount=True
    ),
}
DEFAULT_MAP = "combined"
MOTION_ONLY_MAP = "jacobian"
"""What the default becomes when the densities of the two scans cannot be compared."""
MAX_SMOOTHING_MM = 50.0


def map_kind(name: str) -> MapKind:
    if name not in MAPS:
        raise InputError(f"There is no ventilation map called {name!r}. Choose from: {', '.join(MAPS)}.")
    return MAPS[name]


@dataclass(frozen=True)
class MapSettings:
    """Each field is also a keyword of `lungreg.ventilation`."""

    smoothing_mm: float = field(
        default=6.0,
        metadata={"label": "Smoothing", "unit": "mm", "help": "Standard deviation of the Gaussian, inside the lungs."},
    )
    mass_correction: bool = field(
        default=True,
        metadata={"label": "Mass correction", "help": "Allow for the blood that enters or leaves the lungs."},
    )
    exclude_vessels: bool = field(
        default=True,
        metadata={"label": "Exclude vessels", "help": "Fill vessels, airways and tumour from the lung around them."},
    )

    def __post_init__(self) -> None:
        if not 0 <= self.smoothing_mm <= MAX_SMOOTHING_MM:
            raise InputError(f"The smoothing must be between 0 and {MAX_SMOOTHING_MM:g} mm, not {self.smoothing_mm:g}.")
