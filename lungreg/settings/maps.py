"""The ventilation maps by name, and how they are made. Needs the standard library only."""

from __future__ import annotations

from dataclasses import dataclass, fields

from lungreg.errors import InputError
from lungreg.settings.declaration import checked, setting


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


def map_kind(name: str) -> MapKind:
    if name not in MAPS:
        raise InputError(f"There is no ventilation map called {name!r}. Choose from: {', '.join(MAPS)}.")
    return MAPS[name]


@dataclass(frozen=True)
class MapSettings:
    """Each field is also a keyword of `lungreg.ventilation`."""

    smoothing_mm: float = setting(
        9.0,
        "Smoothing",
        "Standard deviation of the Gaussian, inside each lung. The default shrinks with a small subject.",
        unit="mm",
        limits=(0, 50),
    )
    mass_correction: bool = setting(
        True, "Mass correction", "Allow for the blood that enters or leaves the lungs, and for shading."
    )
    exclude_vessels: bool = setting(True, "Exclude vessels", "Fill vessels, airways and tumour from the lung nearby.")
    even_breathing: bool = setting(
        True, "Even breathing", "Allow for the slabs of a 4DCT, each of which was taken at another depth of breath."
    )
    all_phases: bool = setting(True, "All phases", "Of a whole 4DCT, use every phase and not only the two extremes.")
    contrast: str = setting(
        "auto",
        "Contrast agent",
        "The scan that alone has contrast agent; none if neither or both have it.",
        choices=("auto", "none", "exhale", "inhale"),
    )

    def __post_init__(self) -> None:
        for declared in fields(self):
            object.__setattr__(self, declared.name, checked(declared, getattr(self, declared.name)))


AS_PUBLISHED = MapSettings(
    smoothing_mm=0, mass_correction=False, exclude_vessels=False, even_breathing=False, all_phases=False
)
"""The defaults for hyper-labels that are found with the motion: the labels as the search leaves them."""
