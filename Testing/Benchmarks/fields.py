"""Our dense field in the hands of SimpleITK, ANTs, PyTorch and Learn2Reg's evaluation.

    python -m Testing.Benchmarks.fields PAIR L2R

PAIR is a folder with inhale.nrrd, exhale.nrrd and their landmarks. L2R is the folder `evaluation` of a checkout of
github.com/MDL-UzL/L2R. It needs antspyx, torch, evalutils<0.5 and surface-distance. PyTorch runs the manual's example.
"""

import argparse
import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import lungreg
from Testing.Benchmarks.processes import markdown_table

MANUAL = Path(__file__).parents[2] / "docs" / "fields.md"
KINDS = ("As stored", "Flipped, each scan in its own way", "Oblique, on two grids")


def stored(scan, points_mm, kind, is_moving):
    if kind == KINDS[1]:
        back = slice(None, None, -1)
        return scan.cropped((back, back if is_moving else slice(None), back)), points_mm
    if kind == KINDS[2]:
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_euler("xyz", (8, -6, 12), degrees=True).as_matrix()
        scan = scan.cropped((slice(3 * is_moving, None), slice(None), slice(2 * is_moving, None)))
        return lungreg.Volume(scan.voxels, scan.grid.transformed(turn)), points_mm @ turn[:3, :3].T
    return scan, points_mm


def warped_by_others(fixed, moving, warp):
    import ants

    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(warp, sitk.sitkVectorFloat64))
    by_itk = sitk.Resample(*map(sitk.ReadImage, (moving, fixed)), transform, sitk.sitkLinear, -1000, sitk.sitkFloat32)
    by_ants = ants.apply_transforms(ants.image_read(fixed), ants.image_read(moving), [warp], defaultvalue=-1000)
    example = {}
    exec(re.search(r"```python\n(import lungreg\nimport torch.*?)```", MANUAL.read_text("utf-8"), re.S)[1], example)
    return sitk.GetArrayFromImage(by_itk), by_ants.numpy().T, example["warped"].numpy()


def main(pair):
    from evaluation import evaluate_L2R

    Path("landmarks").mkdir()
    rows, pairs = [], []
    for number, kind in enumerate(KINDS):
        files, points_mm = [f"images/Lung_{number:04}_{side:04}.nii.gz" for side in (0, 1)], []
        for is_moving, (phase, file) in enumerate(zip(("inhale", "exhale"), files, strict=True)):
            marks_mm = np.loadtxt(pair / f"{phase}_landmarks.csv", delimiter=",", skiprows=1)
            scan, marks_mm = stored(lungreg.Volume.load(pair / f"{phase}.nrrd"), marks_mm, kind, is_moving)
            scan.save(file)
            np.savetxt(f"landmarks/{Path(file).name[:-7]}.csv", scan.grid.to_index(marks_mm), delimiter=",")
            points_mm.append(marks_mm)
        result = lungreg.register(*files, preset="fast", output="result", overwrite=True)
        lungreg.field(result, on="fixed", output="warp.nii.gz", overwrite=True)
        lungreg.field(result, on="fixed", units="voxels", output=f"disp_{number:04}_{number:04}.nii.gz")
        ours = result.moving_on_fixed.voxels
        differences = [f"{np.abs(other - ours).mean():.2f}" for other in warped_by_others(*files, "warp.nii.gz")]
        tre_mm = np.linalg.norm(lungreg.apply(result, points_mm[0], to="moving") - points_mm[1], axis=1).mean()
        rows.append([kind, *differences, f"{tre_mm:.3f}"])
        pairs.append(dict(zip(("fixed", "moving"), files, strict=True)))
    task = {"task_name": "", "expected_shape": [*ours.shape[::-1], 3], "eval_pairs": pairs}
    task["evaluation_methods"] = [{"name": "TRE", "metric": "tre", "dest": "landmarks"}]
    Path("task.json").write_text(json.dumps(task))
    evaluate_L2R(".", ".", "metrics.json", "task.json")
    for row, case in zip(rows, json.loads(Path("metrics.json").read_text())["cases"].values(), strict=True):
        row.append(f"{case['TRE']['mean']:.3f}")
    heads = ["Scans", "SimpleITK (HU)", "ANTs (HU)", "`grid_sample` (HU)", "Our TRE (mm)", "Learn2Reg's (mm)"]
    print(markdown_table(heads, rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("pair", "l2r"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    sys.path.insert(0, str(options.l2r))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(options.pair)
