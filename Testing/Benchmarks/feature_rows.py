"""The rows of the timing table: each feature as a command, a Python call and a call of the Slicer logic.

All paths are relative to a folder that `write_inputs` filled. OUT is removed before each run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import lungreg
from lungreg.geometry.grid import Grid
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume
from lungreg.io.images import read_volume, write_volume

OUT = "out"
PAIR = ("inhale.nrrd", "exhale.nrrd")
PHASES = {"exhale": 0.0, "rising": 0.25, "inhale": 0.5, "falling": 0.75}
SIZES = {"small": (99, 162, 162), "planning": (99, 512, 512), "large": (248, 1024, 1024)}
"""Each has ten times the voxels of the one before, in the same field of view."""

_VIEW_MM = np.array([500, 500, 297])
_PHANTOM_MM = 1.5


def write_inputs(folder: Path, shape):
    """The phantom's phases, exhale again as a DICOM planning CT, a dose, a cohort of two, and a finished map."""
    from lungreg.geometry.resample import resample
    from lungreg.phantom import breathing_thorax
    from Testing.Engine.input_dicom import ct_slices

    spacing_mm = _VIEW_MM / shape[::-1]
    thorax = breathing_thorax(np.maximum(spacing_mm, _PHANTOM_MM))
    centre_mm = thorax.grid.corners_mm().mean(axis=0)
    grid = Grid(shape, spacing_mm, centre_mm - (_VIEW_MM - spacing_mm) / 2)
    for name, phase in PHASES.items():
        write_volume(resample(thorax.scan(phase), grid, outside=AIR_HU, dtype=np.int16), folder / f"{name}.nrrd")
    (folder / "ct").mkdir(exist_ok=True)
    for k, image in enumerate(ct_slices(read_volume(folder / "exhale.nrrd"))):
        image.save_as(folder / f"ct/{k}.dcm", enforce_file_format=True)
    lattice = thorax.grid.respaced(3.0)
    distance_mm = np.linalg.norm(lattice.points_mm() - thorax.anatomy.tumour_mm, axis=-1)
    write_volume(Volume((60 / (1 + (distance_mm / 40) ** 2)).astype(np.float32), lattice), folder / "dose.nrrd")
    lungreg.ventilation(*(folder / name for name in PAIR)).save(folder / "map", overwrite=True)
    (folder / "cohort.csv").write_text("id,fixed,moving\na,inhale.nrrd,exhale.nrrd\nb,rising.nrrd,exhale.nrrd\n")


class Scene:
    """The inputs as nodes of a real MRML scene, with both modules' logics."""

    def __init__(self):
        from Testing.Host import application

        modules = application.start().load_checkout()
        self.tree, self.supervoxel = (getattr(module, f"{name}Logic")() for name, module in modules.items())

    def volume(self, name):
        from LungRegLib.Nodes.Volumes import addVolume

        return addVolume(read_volume(name), name)

    @cached_property
    def pair(self):
        return [self.volume(name) for name in PAIR]

    @cached_property
    def map(self):
        return self.tree.ventilation(*self.pair, show=False)

    @cached_property
    def ct(self):
        """A node that was loaded from DICOM names one file of its series."""
        node = self.volume("exhale.nrrd")
        node.AddDefaultStorageNode(str(Path("ct/0.dcm").resolve()))
        return node


@dataclass(frozen=True)
class Row:
    """`python` and `slicer` get ready, and return the call to be timed. None: not offered that way."""

    command: str | None
    python: Callable[[], Callable]
    slicer: Callable[[Scene], Callable] | None


def _register(method="tree", preset="default", maps=()):
    extras = "".join(f" --with {name}" for name in maps)
    return Row(
        f"register {' '.join(PAIR)} -o {OUT} --method {method} --preset {preset}{extras}",
        lambda: partial(lungreg.register, *PAIR, method=method, preset=preset, maps=maps),
        lambda scene: partial(getattr(scene, method).register, *scene.pair, preset=preset, maps=maps, show=False),
    )


_PHASE_FILES = [f"{name}.nrrd" for name in PHASES]

ROWS = {
    "register": _register(),
    "register-fast": _register(preset="fast"),
    "register-paper": _register(preset="paper"),
    "register-with-maps": _register(maps=("uncertainty", "jacobian", "inverse_consistency")),
    "register-dicom": Row(
        f"register inhale.nrrd ct -o {OUT}", lambda: partial(lungreg.register, "inhale.nrrd", "ct"), None
    ),
    "supervoxel": _register("supervoxel"),
    "supervoxel-fast": _register("supervoxel", "fast"),
    "supervoxel-paper": _register("supervoxel", "paper"),
    "ventilation": Row(
        f"ventilation {' '.join(PAIR)} -o {OUT}",
        lambda: partial(lungreg.ventilation, *PAIR),
        lambda scene: partial(scene.tree.ventilation, *scene.pair, show=False),
    ),
    "apply": Row(
        f"apply map inhale.nrrd --to exhale -o {OUT}.nrrd --overwrite",
        lambda: partial(lungreg.apply, lungreg.load("map"), "inhale.nrrd", to="exhale"),
        lambda scene: partial(scene.tree.apply, scene.map, scene.pair[0], to="exhale"),
    ),
    "functional-lung": Row(
        None,
        lambda: partial(lambda result: lungreg.functional_lung(result).tables, lungreg.load("map")),
        lambda scene: partial(scene.tree.functionalLung, scene.map, show=False),
    ),
    "report": Row(
        f"report map -o {OUT}.html",
        lambda: partial(lungreg.report, lungreg.load("map"), f"{OUT}.html"),
        lambda scene: partial(scene.tree.report, scene.map, f"{OUT}.html"),
    ),
    "report-with-dose": Row(
        f"report map -o {OUT}.html --planning-ct ct --dose dose.nrrd",
        lambda: partial(lungreg.report, lungreg.load("map"), f"{OUT}.html", planning_ct="ct", dose="dose.nrrd"),
        lambda scene: partial(
            scene.tree.report, scene.map, f"{OUT}.html", planningCT=scene.ct, dose=scene.volume("dose.nrrd")
        ),
    ),
    "export": Row(
        f"export map --planning-ct ct -o {OUT}",
        lambda: partial(lungreg.export, lungreg.load("map"), OUT, planning_ct="ct"),
        lambda scene: partial(scene.tree.export, scene.map, OUT, planningCT=scene.ct),
    ),
    "four-phases": Row(
        f"phases {' '.join(_PHASE_FILES)} -o {OUT}",
        lambda: partial(lungreg.phases, _PHASE_FILES),
        lambda scene: partial(scene.tree.phases, list(map(scene.volume, _PHASE_FILES)), show=False),
    ),
    "batch-of-two": Row(f"batch cohort.csv -o {OUT}", lambda: partial(lungreg.batch, "cohort.csv", OUT), None),
}
