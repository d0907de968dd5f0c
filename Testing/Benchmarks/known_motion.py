"""Pairs with known motion and known ventilation, made by deforming one real CT.

    python -m Testing.Benchmarks.known_motion FOLDER [NAME ...]

writes each pair to FOLDER/NAME in the layout of the DIR-Lab folders, with the true map and the true motion beside it.
The motion is a formula and SimpleITK does the resampling, so the pairs owe nothing to the engine.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import integrate, ndimage, optimize

from lungreg.geometry.field import Field
from lungreg.geometry.scan import AIR_HU
from lungreg.geometry.volume import Volume
from lungreg.io.images import from_sitk, placed, read_volume, to_sitk, write_volume
from lungreg.io.transforms import write_field

NOISE_HU = 20
DEFECT_WIDTH_MM = 60
LANDMARKS = 300
_FIELD_SPACING_MM = 4.0


@dataclass(frozen=True)
class Breath:
    drop_mm: float
    """How far the base of the lungs descends. The apex stays."""
    widening: float = 0.0
    """Strain of the chest from side to side and from back to front."""
    unevenness: float = 0.0
    """0: the same strain everywhere. 1: none at the apex and twice the mean at the base."""
    defects: int = 0
    expansion: float | None = None
    """If given, the breath is scaled until the lungs gain this share of their volume."""


BREATHS = {
    "stretch": Breath(60),
    "uneven": Breath(54, widening=0.09, unevenness=1.0),
    "tidal": Breath(20, widening=0.025, unevenness=0.4, defects=3, expansion=0.15),
    "even_tidal": Breath(20, widening=0.025, unevenness=0.15, defects=2, expansion=0.15),
    "breath_hold": Breath(50, widening=0.16, unevenness=0.4, defects=3, expansion=0.65),
}


@dataclass(frozen=True)
class KnownPair:
    exhale: Volume
    inhale: Volume
    lungs: Volume
    """On the exhale grid, with vessels and airways."""
    ventilation: Volume
    """The true `J - 1` on the exhale grid."""
    forward: Field
    """Takes exhale points to their inhale positions."""
    exhale_points_mm: np.ndarray
    inhale_points_mm: np.ndarray


def _ramp(t):
    """`t` between 0 and 1, levelling off smoothly just beyond them."""
    return 0.03 * (np.logaddexp(0, (t + 0.05) / 0.03) - np.logaddexp(0, (t - 1.05) / 0.03)) - 0.05


def _inflate(points, breath, depth, low, high):
    """The breath of healthy lungs that fill the box from `low` to `high`. The back and the apex stay."""
    across, forward, down = np.moveaxis(_ramp((high - points) / (high - low)), -1, 0)
    uneven = breath.unevenness
    basal = 1 + uneven * (2 * down - 1)
    dorsal = 1 + uneven * (0.5 - forward) * 0.5
    strain = [
        breath.widening * (high - low)[0] * (across - 0.5) * basal,
        breath.widening * (high - low)[1] * forward * basal * dorsal,
        breath.drop_mm * ((1 - uneven) * down + uneven * down**2) * dorsal,
    ]
    return points - depth * np.stack(strain, axis=-1)


def shrink(points, centre, factor):
    """Scale volume by `factor` inside a soft ball, and keep it elsewhere."""
    radii = np.arange(0, 900, 0.1)
    inside = 0.5 ** ((2 * radii / DEFECT_WIDTH_MM) ** 4)
    lost = integrate.cumulative_trapezoid(3 * radii**2 * (1 - factor**inside), radii)
    scale = np.cbrt(1 - lost / integrate.cumulative_trapezoid(3 * radii**2, radii))
    return centre + (points - centre) * np.interp(np.linalg.norm(points - centre, axis=-1), radii[1:], scale)[..., None]


def jacobian_of(move, points):
    return np.linalg.det(np.stack([move(points + step / 2) - move(points - step / 2) for step in np.eye(3)], axis=-1))


def _inverse(move, points):
    targets = points.reshape(-1, 3)
    origins, left = targets.copy(), np.arange(len(targets))
    for _ in range(100):
        miss = targets[left] - move(origins[left])
        origins[left] += 0.7 * miss
        left = left[np.abs(miss).max(axis=1) > 0.01]
        if not left.size:
            return origins.reshape(points.shape)
    raise ValueError("The breath is too deep to invert.")


def read_at(volume, grid, field=None):
    """The voxels of `volume` at the points of `grid`, after `field` has moved them."""
    transform = sitk.Transform()
    if field:
        vectors = sitk.GetImageFromArray(field.vectors_mm.astype(float), isVector=True)
        transform = sitk.DisplacementFieldTransform(placed(vectors, field.grid))
    reference = to_sitk(Volume(np.zeros(grid.shape, np.uint8), grid))
    image = sitk.Resample(to_sitk(volume), reference, transform, sitk.sitkLinear, 0, sitk.sitkFloat32, True)
    return from_sitk(image).voxels


def plain_lungs(scan):
    """The largest bodies of air away from the sides of the scan, closed over their vessels."""
    parts, _ = ndimage.label(scan.voxels < -400)
    sizes = np.bincount(parts.ravel())
    sizes[[0, *np.unique(parts[:, [0, -1]]), *np.unique(parts[:, :, [0, -1]])]] = 0
    lungs = Volume((sizes > sizes.max() / 3)[parts], scan.grid)
    box = lungs.bounding_box(10)
    lungs.voxels[box] |= ndimage.binary_closing(lungs.voxels[box], iterations=3)
    return lungs


def _defect_centres(lungs, count, random):
    """Points deep in the lungs and a defect's width apart."""
    coarse = lungs.cropped(tuple(slice(None, None, int(np.ceil(3 / s))) for s in lungs.grid.spacing_mm[::-1]))
    deep = coarse.grid.points_mm(ndimage.distance_transform_edt(coarse.voxels, coarse.grid.spacing_mm[::-1]) > 15)
    centres = []
    for _ in range(count):
        centres.append(random.choice(deep))
        deep = deep[np.linalg.norm(deep - centres[-1], axis=1) > DEFECT_WIDTH_MM]
    return centres


def _motion(breath, lungs, random):
    """The function that takes exhale points to their inhale positions."""
    inside = lungs.grid.points_mm(lungs.voxels)[::97]
    low, high = np.percentile(inside, [0.5, 99.5], axis=0)
    centres = _defect_centres(lungs, breath.defects, random)

    def at_depth(depth):
        def inflate(points):
            return _inflate(points, breath, depth, low, high)

        def move(points):
            for centre in centres:  # a defect's core keeps a tenth of the ventilation that it would have had
                points = shrink(points, centre, jacobian_of(inflate, centre) ** -0.9)
            return inflate(points)

        return move

    if breath.expansion is None:
        return at_depth(1.0)
    return at_depth(optimize.brentq(lambda d: jacobian_of(at_depth(d), inside).mean() - 1 - breath.expansion, 0.1, 3))


def with_noise(scan, random):
    noisy = scan.voxels + NOISE_HU * random.standard_normal(scan.grid.shape, np.float32)
    return Volume(np.rint(noisy).astype(np.int16), scan.grid)


def make_pair(scan, breath, *, seed=0):
    """Take `scan` as exhale and inflate it, conserving the mass of the lungs, and add fresh noise to both."""
    random = np.random.default_rng(seed)
    lungs = plain_lungs(scan)
    move = _motion(breath, lungs, random)
    lattice = scan.grid.respaced(_FIELD_SPACING_MM)
    points = lattice.points_mm()
    forward = Field(move(points) - points, lattice)
    jacobian = read_at(Volume(jacobian_of(move, points), lattice), scan.grid)
    mass = (scan.voxels - AIR_HU).astype(np.float32)
    thinned = Volume(np.where(lungs.voxels, mass / jacobian, mass), scan.grid)
    exhale, inhale = mass, read_at(thinned, scan.grid, Field(_inverse(move, points) - points, lattice))
    landmarks = random.permutation(scan.grid.points_mm(lungs.voxels)[::97])
    landmarks = landmarks[scan.grid.contains(move(landmarks))][:LANDMARKS]
    exhale, inhale = (with_noise(Volume(phase + AIR_HU, scan.grid), random) for phase in (exhale, inhale))
    lungs = Volume(lungs.voxels.astype(np.uint8), scan.grid)
    return KnownPair(exhale, inhale, lungs, Volume(jacobian - 1, scan.grid), forward, landmarks, move(landmarks))


def known_pair(name, **options):
    """One of `BREATHS`, from thorax_512.nrrd in the folder that LUNGREG_DATA names."""
    return make_pair(read_volume(Path(os.environ["LUNGREG_DATA"]) / "thorax_512.nrrd"), BREATHS[name], **options)


def write_pair(pair, folder):
    folder.mkdir(parents=True, exist_ok=True)
    write_volume(pair.exhale, folder / "exhale.nrrd")
    write_volume(pair.inhale, folder / "inhale.nrrd")
    write_volume(pair.lungs, folder / "true_exhale_lungs.nrrd")
    write_volume(pair.ventilation, folder / "true_ventilation.nrrd")
    write_field(pair.forward, folder / "true_inhale_to_exhale.h5")
    for phase, points in (("exhale", pair.exhale_points_mm), ("inhale", pair.inhale_points_mm)):
        np.savetxt(folder / f"{phase}_landmarks.csv", points, "%.3f", ",", header="l,p,s", comments="")


if __name__ == "__main__":
    for name in sys.argv[2:] or BREATHS:
        pair = known_pair(name)
        write_pair(pair, Path(sys.argv[1]) / name)
        truth = pair.ventilation.voxels[pair.lungs.voxels > 0]
        moved_mm = np.linalg.norm(pair.inhale_points_mm - pair.exhale_points_mm, axis=1)
        print(
            f"{name}: J - 1 is {truth.mean():.2f} ({truth.min():.2f} to {truth.max():.2f}); "
            f"landmarks move {moved_mm.mean():.1f} mm, at most {moved_mm.max():.1f} mm"
        )
