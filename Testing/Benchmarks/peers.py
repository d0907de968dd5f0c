"""How each program is set up and run on a pair, and how its result is read back as a field.

Each peer has a general set-up, which gets the scans as they are, and a lung set-up, which gets lung masks and scans
cropped to the lungs. Only the peer's own process is timed: masking, cropping and converting are done for it.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.io.images import from_sitk, placed, to_sitk, write_volume
from lungreg.io.transforms import read_field
from Testing.Benchmarks.pairs import Pair
from Testing.Benchmarks.processes import LUNGREG, Usage, measure

PEER_PYTHON = os.environ.get("LUNGREG_PEER_PYTHON") or sys.executable
"""The interpreter in which ANTs (antspyx) and ConvexAdam are looked for."""

_PYTHON_PEERS = Path(__file__).with_name("python_peers.py")
_OUTSIDE_HU = -1024
_MARGIN_MM = 20
_FINEST_CUBE_MM = 1.5
_DEEDS_LAST_GRID = 4  # voxels between the control points of its last level
_FAILED_CHECKS = 3


@dataclass(frozen=True)
class Contender:
    name: str
    program: str
    is_installed: Callable[[], bool]
    run: Callable[[Pair, Path], tuple[Usage, Field]]
    """Registers in an empty folder. The field takes fixed points to the moving scan."""


@dataclass(frozen=True)
class Inputs:
    """What a peer is given, by file name. The moving images have been shifted back by `offset_mm`."""

    volumes: dict[str, Volume]
    offset_mm: np.ndarray

    @property
    def grid(self) -> Grid:
        return self.volumes["fixed"].grid

    def write(self, folder, suffix):
        for name, volume in self.volumes.items():
            write_volume(volume, folder / f"{name}{suffix}")

    def unshifted(self, field: Field) -> Field:
        return Field(field.vectors_mm + self.offset_mm.astype(np.float32), field.grid)

    def in_mm(self, offsets_ijk: np.ndarray) -> np.ndarray:
        return offsets_ijk @ self.grid.index_to_mm[:3, :3].T.astype(np.float32)


def general_inputs(pair: Pair, *, one_grid: bool) -> Inputs:
    moving = _on_grid(pair.moving, pair.fixed.grid, _OUTSIDE_HU) if one_grid else pair.moving
    return Inputs({"fixed": pair.fixed, "moving": moving}, np.zeros(3))


def lung_inputs(pair: Pair, *, cubic: bool) -> Inputs:
    """Scans and masks on one grid around the lungs, centre on centre unless the scans share their grid already.

    `cubic` is for the peers that count in voxels and take no notice of their size.
    """
    fixed_mm, moving_mm = (lungs.grid.points_mm(lungs.voxels) for lungs in (pair.fixed_lungs, pair.moving_lungs))
    shared = pair.fixed.grid.matches(pair.moving.grid)
    offset_mm = np.zeros(3) if shared else moving_mm.mean(axis=0) - fixed_mm.mean(axis=0)
    scan = pair.fixed.grid
    index = scan.to_index(np.concatenate([fixed_mm, moving_mm - offset_mm]))
    low = np.floor(index.min(axis=0) - _MARGIN_MM / scan.spacing_mm).clip(0)
    high = np.ceil(index.max(axis=0) + _MARGIN_MM / scan.spacing_mm).clip(max=scan.size - 1)
    spacing_mm = max(np.cbrt(scan.spacing_mm.prod()), _FINEST_CUBE_MM) if cubic else scan.spacing_mm
    size = ((high - low) * scan.spacing_mm / spacing_mm + 1) // 2 * 2  # ConvexAdam's masking needs even sizes
    grid = Grid(size[::-1], spacing_mm, scan.to_mm(low), scan.direction)
    volumes = {}
    for name, shift_mm in (("fixed", 0), ("moving", offset_mm)):
        lungs = getattr(pair, f"{name}_lungs")
        lungs = Volume((lungs.voxels > 0).astype(np.uint8), lungs.grid)
        shifted = grid.shifted(shift_mm)
        volumes[name] = Volume(_on_grid(getattr(pair, name), shifted, _OUTSIDE_HU).voxels, grid)
        volumes[f"{name}_lungs"] = Volume(_on_grid(lungs, shifted, 0, sitk.sitkNearestNeighbor).voxels, grid)
    return Inputs(volumes, offset_mm)


def _on_grid(volume, grid, outside, interpolator=sitk.sitkLinear):
    reference = placed(sitk.Image(grid.size.tolist(), sitk.sitkUInt8), grid)
    return from_sitk(sitk.Resample(to_sitk(volume), reference, sitk.Transform(), interpolator, outside))


def lungreg(pair, folder, *, method, preset):
    """The whole command, on the pair's own files. It finds its lungs itself."""
    files = pair.files or (folder / "fixed.nrrd", folder / "moving.nrrd")
    if not pair.files:
        general_inputs(pair, one_grid=False).write(folder, ".nrrd")
    command = [*LUNGREG, "register", *files, "-o", "result", "--method", method, "--preset", preset]
    return measure(command, folder, accepted=(0, _FAILED_CHECKS)), read_field(folder / "result/moving_to_fixed.h5")


def deeds(pair, folder, *, lung):
    """Its defaults. It takes no masks, so for lungs all that lies outside them is made plain tissue."""
    inputs = lung_inputs(pair, cubic=True) if lung else general_inputs(pair, one_grid=True)
    for name in ("fixed", "moving"):
        voxels = inputs.volumes[name].voxels.astype(np.float32)
        if lung:
            voxels[inputs.volumes[f"{name}_lungs"].voxels == 0] = 0
        write_volume(Volume(voxels, inputs.grid), folder / f"{name}.nii.gz")
    usage = measure(["deedsBCV", "-F", "fixed.nii.gz", "-M", "moving.nii.gz", "-O", "deeds"], folder)
    size = inputs.grid.size
    controls = size // _DEEDS_LAST_GRID
    along_j, along_i, along_k = np.fromfile(folder / "deeds_displacements.dat", np.float32).reshape(3, *controls[::-1])
    grid = Grid(controls[::-1], inputs.grid.spacing_mm * size / controls, inputs.grid.origin_mm, inputs.grid.direction)
    return usage, inputs.unshifted(Field(inputs.in_mm(np.stack([along_i, along_j, along_k], axis=-1)), grid))


def convex_adam(pair, folder, *, lung):
    inputs = lung_inputs(pair, cubic=True) if lung else general_inputs(pair, one_grid=True)
    inputs.write(folder, ".nii")
    usage = measure([PEER_PYTHON, _PYTHON_PEERS, "convexadam", *["lung"] * lung], folder)
    offsets = np.load(folder / "offsets.npy").transpose(2, 1, 0, 3)
    return usage, inputs.unshifted(Field(inputs.in_mm(offsets), inputs.grid))


def ants(pair, folder, *, lung):
    inputs = _with_wider_masks(lung_inputs(pair, cubic=False)) if lung else general_inputs(pair, one_grid=False)
    inputs.write(folder, ".nii")
    usage = measure([PEER_PYTHON, _PYTHON_PEERS, "ants", *["lung"] * lung], folder)
    return usage, inputs.unshifted(read_field(next(folder.glob("ants?Warp.nii.gz"))))


def _with_wider_masks(inputs):
    """A cost that is read only inside the mask needs some of the pleura in it."""
    lungs = inputs.volumes["fixed_lungs"]
    wider = Volume(ndimage.binary_dilation(lungs.voxels).astype(np.uint8), lungs.grid)
    return Inputs(inputs.volumes | {"fixed_lungs": wider}, inputs.offset_mm)


def elastix(pair, folder, *, lung):
    """General: rigid, then B-splines 16 mm apart, by mutual information. Lung: affine, then 10 mm, by correlation."""
    inputs = lung_inputs(pair, cubic=False) if lung else general_inputs(pair, one_grid=False)
    inputs.write(folder, ".mha")
    both = {
        "Registration": "MultiResolutionRegistration",
        "FixedImagePyramid": "FixedSmoothingImagePyramid",
        "MovingImagePyramid": "MovingSmoothingImagePyramid",
        "Metric": "AdvancedNormalizedCorrelation" if lung else "AdvancedMattesMutualInformation",
        "Interpolator": "LinearInterpolator",
        "Optimizer": "AdaptiveStochasticGradientDescent",
        "ImageSampler": "RandomCoordinate",
        "NumberOfSpatialSamples": 2048,
        "NewSamplesEveryIteration": "true",
        "MaximumNumberOfSamplingAttempts": 5,
        "RequiredRatioOfValidSamples": 0.05,
        "ErodeMask": "false",
        "AutomaticScalesEstimation": "true",
        "UseDirectionCosines": "true",
        "HowToCombineTransforms": "Compose",
        "WriteResultImage": "false",
        "ResultImageFormat": "mha",
    }
    linear = {
        "Transform": "AffineTransform" if lung else "EulerTransform",
        "AutomaticTransformInitialization": "true",
        "NumberOfResolutions": 4,
        "MaximumNumberOfIterations": 250,
    }
    splines = {
        "Transform": "RecursiveBSplineTransform",
        "FinalGridSpacingInPhysicalUnits": 10 if lung else 16,
        "NumberOfResolutions": 5 if lung else 4,
        "MaximumNumberOfIterations": 1000 if lung else 500,
    }
    for name, stage in (("linear", linear), ("splines", splines)):
        lines = (f"({key} {value!r})\n".replace("'", '"') for key, value in (both | stage).items())
        (folder / f"{name}.txt").write_text("".join(lines))
    command = ["elastix", "-f", "fixed.mha", "-m", "moving.mha", "-p", "linear.txt", "-p", "splines.txt", "-out", "."]
    usage = measure(command + ["-fMask", "fixed_lungs.mha"] * lung, folder)
    measure(["transformix", "-def", "all", "-tp", "TransformParameters.1.txt", "-out", "."], folder)
    return usage, inputs.unshifted(read_field(folder / "deformationField.mha"))


def plastimatch(pair, folder, *, lung):
    """B-splines 80, 40 and 20 mm apart by mean squared error. Lung: inside the mask, and on to 10 mm."""
    inputs = _with_wider_masks(lung_inputs(pair, cubic=False)) if lung else general_inputs(pair, one_grid=False)
    inputs.write(folder, ".mha")
    lines = ["[GLOBAL]", "fixed=fixed.mha", "moving=moving.mha", "vf_out=field.mha"]
    lines += ["fixed_roi=fixed_lungs.mha"] * lung
    for grid_mm, shrink in [(80, "4 4 2"), (40, "4 4 2"), (20, "2 2 1"), *[(10, "1 1 1")] * lung]:
        lines += ["[STAGE]", "xform=bspline", "impl=plastimatch", "metric=mse", "max_its=50", f"res={shrink}"]
        lines += [f"grid_spac={grid_mm} {grid_mm} {grid_mm}", f"regularization_lambda={0.05 if lung else 0.005}"]
    (folder / "stages.txt").write_text("\n".join(lines) + "\n")
    usage = measure(["plastimatch", "register", "stages.txt"], folder)
    return usage, inputs.unshifted(read_field(folder / "field.mha"))


def _on_path(*programs):
    return all(map(shutil.which, programs))


@cache
def _importable(package):
    probe = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({package!r}) is None)"
    return _on_path(PEER_PYTHON) and subprocess.run([PEER_PYTHON, "-c", probe]).returncode == 0


def _contenders():
    for method in ("tree", "supervoxel"):
        for preset in ("default", "fast", "paper"):
            name = method if preset == "default" else f"{method}-{preset}"
            yield Contender(name, "lungreg", lambda: True, partial(lungreg, method=method, preset=preset))
    for name, program, is_installed, run in (
        ("deeds", "deedsBCV", partial(_on_path, "deedsBCV"), deeds),
        ("elastix", "elastix", partial(_on_path, "elastix", "transformix"), elastix),
        ("plastimatch", "Plastimatch", partial(_on_path, "plastimatch"), plastimatch),
        ("ants", "ANTs", partial(_importable, "ants"), ants),
        ("convexadam", "ConvexAdam", partial(_importable, "convexAdam"), convex_adam),
    ):
        yield Contender(name, program, is_installed, partial(run, lung=False))
        yield Contender(f"{name}-lung", program, is_installed, partial(run, lung=True))


CONTENDERS = {contender.name: contender for contender in _contenders()}
