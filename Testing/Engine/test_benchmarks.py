"""The benchmarks measure what they say they do."""

import json
import shutil
import sys

import numpy as np
import pytest

from lungreg.errors import InputError
from lungreg.geometry.field import Field
from lungreg.geometry.grid import Grid
from lungreg.geometry.volume import Volume
from Testing.Benchmarks import dirlab, peers, side_by_side
from Testing.Benchmarks.pairs import Pair, load_pair, mover
from Testing.Benchmarks.processes import ProcessError, Usage, measure


def test_peak_memory_is_the_childs_own_and_a_failure_names_its_cause(tmp_path):
    bare, large = (measure([sys.executable, "-S", "-c", f"b'x' * {mb} * 2**20"], tmp_path) for mb in (0, 200))
    assert bare.peak_mb < 30
    assert 200 < large.peak_mb < 230
    with pytest.raises(ProcessError, match="status 1: no such scan"):
        measure([sys.executable, "-c", "raise SystemExit('no such scan')"], tmp_path)


def test_scores_of_a_known_map():
    grid = Grid((6, 7, 8), (1, 1, 2.5))
    lungs = Volume(np.ones(grid.shape, np.uint8), grid)
    points_mm = grid.points_mm().reshape(-1, 3)
    pair = Pair("", lungs, lungs, points_mm, points_mm, grid.spacing_mm, (lungs, lungs))
    shifted = mover(Field(np.broadcast_to([0.6, 0, 0.8], (*grid.shape, 3)), grid))
    assert pair.errors_mm(shifted) == pytest.approx(1)
    assert pair.snapped_errors_mm(shifted) == pytest.approx(1)  # a whole pixel, and no slice
    assert pair.snapped_errors_mm(lambda at: at + np.array([0.4, 0, 1.3])) == pytest.approx(2.5)
    assert pair.jacobian_scores(lambda at: 1.2 * at) == pytest.approx({"folds": 0, "log_jacobian_sd": 0}, abs=1e-9)

    def mirrored_below_i_3(at):
        return np.column_stack([np.abs(at[:, 0] - 2.5), at[:, 1:]])

    assert pair.jacobian_scores(mirrored_below_i_3)["folds"] == 6 * 7 * 3


@pytest.mark.parametrize(
    ("image", "landmarks", "phases"),
    [
        ("Images/case1_{}_s.img", "ExtremePhases/Case1_300_{}_xyz.txt", ("T00", "T50")),
        ("Images/case1_{}.img", "extremePhases/case1_dirLab300_{}_xyz.txt", ("T00", "T50")),
        ("copd1_{}CT.img", "copd1_300_{}_xyz_r1.txt", ("iBH", "eBH")),
    ],
)
def test_an_original_case_has_its_landmarks_on_their_voxels(tmp_path, monkeypatch, image, landmarks, phases):
    for table in (dirlab.FOUR_D_CT, dirlab.COPD_GENE):
        monkeypatch.setitem(table, 1, (5, 8, 0.9))
    for n, phase in enumerate(phases):
        stored = np.full((5, 8, 8), 24, "<i2")
        stored[n, 2, 6] = 1124
        for name, content in ((image, stored.tobytes()), (landmarks, f"7\t3\t{n + 1}\r\n".encode())):
            (path := tmp_path / name.format(phase)).parent.mkdir(exist_ok=True)
            path.write_bytes(content)
    pair = load_pair(tmp_path)
    for scan, points_mm in ((pair.fixed, pair.fixed_points_mm), (pair.moving, pair.moving_points_mm)):
        assert set(np.unique(scan.voxels)) == {-1000, 100}
        assert scan.grid.points_mm(scan.voxels == 100) == pytest.approx(points_mm)
    assert pair.fixed_points_mm[0, 2] - pair.moving_points_mm[0, 2] == 2.5
    (tmp_path / image.format(phases[1])).write_bytes(b"\0\0")
    with pytest.raises(InputError, match="holds 1 voxels"):
        load_pair(tmp_path)


def test_a_run_reports_scores_failures_and_missing_peers(thorax, thorax_files, tmp_path, monkeypatch, capsys):
    def crash(pair, folder):
        raise ProcessError("exit status 9")

    for name, is_installed, run in (
        ("deeds", True, lambda *_: (Usage(2, 50), thorax.motion().backward)),
        ("deeds-lung", True, lambda *_: (Usage(6, 70), Field.identity(thorax.grid))),
        ("elastix", True, crash),
        ("ants", False, crash),
    ):
        contender = peers.Contender(name, name, lambda answer=is_installed: answer, run)
        monkeypatch.setitem(peers.CONTENDERS, name, contender)
    pair = shutil.copytree(thorax_files.inhale.parent, tmp_path / "thorax")

    side_by_side.main(["--only", "deeds", "deeds-lung", "elastix", "ants", "--pairs", str(pair), "-o", str(tmp_path)])

    true, still, failed = json.loads((tmp_path / "runs.json").read_text())
    assert true["mean_mm"] < 0.2 < 8 < still["mean_mm"]
    assert true["wall_hu"] < still["wall_hu"]
    assert failed["failure"] == "exit status 9"
    table = (tmp_path / "table.md").read_text("utf-8")
    assert "| 6.00 | 70 | 3.0 |" in table
    assert "| elastix | failed |" in table
    assert "left out: ants" in capsys.readouterr().err
    assert (tmp_path / "error_against_time.png").stat().st_size > 10_000
