import re

import numpy as np
from matplotlib.image import imread

import lungreg
from lungreg.cli import run
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from lungreg.io.points import load_points
from lungreg.reporting.overlay import overlay_planes


def test_the_demo_prints_its_true_error_and_shows_less_colour_afterwards(tmp_path, capsys):
    assert run(["demo", "-o", tmp_path, "--voxel-mm", "3.5", "--preset", "fast"]) == 0
    before_mm, after_mm = map(float, re.findall(r"mean +([\d.]+) mm", capsys.readouterr().out))
    assert before_mm > 10
    assert after_mm < 1.5
    fixed_mm, moving_mm = (load_points(tmp_path / f"{role}_landmarks.csv").positions_mm for role in ("fixed", "moving"))
    assert np.linalg.norm(move_points(lungreg.load(tmp_path).motion.forward, fixed_mm) - moving_mm, axis=1).mean() < 1.5
    picture = imread(tmp_path / "before_after.png")
    upper, lower = np.array_split(np.abs(picture[..., 0] - picture[..., 1]) > 0.3, 2)
    assert upper.sum() > 10 * lower.sum()


def test_overlays_are_upright_as_radiologists_view_them():
    grid = Grid((20, 20, 20), 2, (19, 19, -19), np.diag([-1, -1, 1]))
    air = np.full(grid.shape, -1000, np.int16)
    left_back_top = np.where((grid.points_mm() > -2).all(axis=-1), 200, air).astype(np.int16)
    planes = overlay_planes(Volume(left_back_top, grid), Volume(air, grid), (10, 10, 10))
    for name, row in (("axial", -3), ("coronal", 2), ("sagittal", 2)):
        assert planes[name][row, -3].tolist() == [255, 0, 255]
        assert not planes[name][row, 2].any()
        assert not planes[name][-1 - row, -3].any()
