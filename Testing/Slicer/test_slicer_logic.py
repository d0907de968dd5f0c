"""Registration, ventilation and 4DCT through the logics, on real MRML with the real worker."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from scipy.stats import spearmanr

import lungreg
from lungreg import InputError, Volume, cli
from lungreg.geometry.resample import regrid, resample
from lungreg.geometry.segment import Segment
from lungreg.io.images import write_volume
from LungRegLib.Nodes.Segmentations import addSegmentation
from LungRegLib.Nodes.Transforms import addTransform
from LungRegLib.Nodes.Volumes import addLabelMap, addVolume
from LungRegLib.Result import ROLES
from Testing.Slicer import scene_facts as facts


def landmark_error(result, thorax, offset=0):
    moved = facts.placed_under(result.movingToFixed, thorax.inhale_landmarks + offset)
    return facts.distances(moved, thorax.exhale_landmarks).mean()


@pytest.mark.parametrize(("module", "method"), [("LungMRFReg", "tree"), ("LungSupervoxelGC", "supervoxel")])
def test_nodes_agree_with_the_command_line(host, thorax, tmp_path, module, method):
    files = [str(tmp_path / name) for name in ("exhale.nrrd", "inhale.nrrd")]
    for scan, file in zip((thorax.exhale, thorax.inhale), files, strict=True):
        write_volume(scan, file)
    assert cli.run(["register", *files, "-o", str(tmp_path / "out"), "--method", method, "--preset", "fast"]) == 0
    fixed, moving = (
        slicer.modules.volumes.logic().AddArchetypeVolume(file, name) for file, name in zip(files, "AB", strict=True)
    )
    stages = []
    logic = getattr(__import__(module), f"{module}Logic")()
    result = logic.register(fixed, moving, preset="fast", progress=lambda *now: stages.append(now))

    points = thorax.grid.to_mm(np.random.default_rng(0).uniform(1, thorax.grid.size - 2, (500, 3)))
    for node, name in ((result.movingToFixed, "moving_to_fixed"), (result.fixedToMoving, "fixed_to_moving")):
        saved = sitk.ReadTransform(str(tmp_path / "out" / f"{name}.h5"))
        in_scene = [node.GetTransformFromParent().TransformPoint(point) for point in (points * facts.RAS).tolist()]
        assert (
            facts.distances(in_scene * facts.RAS, [saved.TransformPoint(point) for point in points.tolist()]).max()
            < 0.01
        )
    warped = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out" / "moving_on_fixed.nrrd"))
    assert np.abs(slicer.util.arrayFromVolume(result.movingOnFixed) - warped).max() <= 1
    assert landmark_error(result, thorax) < 1.5
    assert result.passed and result.summary["method"] == method
    assert result.summary["settings"] == json.loads((tmp_path / "out" / "summary.json").read_text())["settings"]
    assert len({stage for _, stage in stages}) > 2 and stages == sorted(stages, key=lambda now: now[0])

    for node, ends in ((result.movingToFixed, (fixed, moving)), (result.fixedToMoving, (moving, fixed))):
        assert tuple(node.GetNodeReference(f"spatialRegistration{end}") for end in ("Fixed", "Moving")) == ends
    assert (result.movingToFixed.GetName(), result.movingOnFixed.GetName()) == ("Transform B to A", "B on A")


def test_what_the_views_show_is_registered(logic, thorax):
    """Raw values with padding, a scan 300 mm away under two parents, and masks of both kinds on other grids."""
    raw = (thorax.exhale.voxels + 1024).astype(np.float32)
    raw[:, :2] = np.nan
    fixed = addVolume(Volume(raw, thorax.grid), "Raw", autoWindow=True)
    moving = addVolume(Volume(thorax.inhale.voxels[::-1, :, ::-1], thorax.grid.cropped(np.s_[::-1, :, ::-1])), "Far")
    inner, outer = facts.shift((0, 0, 100)), facts.shift((0, 0, 200))
    inner.SetAndObserveTransformNodeID(outer.GetID())
    coarse = resample(thorax.exhale_lungs, thorax.grid.respaced(3.3), order="nearest")
    sides = {
        name: Segment((thorax.inhale_lungs.voxels == n).view(np.uint8), thorax.grid) for n, name in enumerate("RL", 1)
    }
    masks = addLabelMap(Volume(coarse.voxels * 50, coarse.grid), "Labels"), addSegmentation(sides, "Sides", moving)
    for node in (moving, masks[1]):
        node.SetAndObserveTransformNodeID(inner.GetID())
    result = logic.register(fixed, moving, fixedMask=masks[0], movingMask=masks[1], preset="fast")
    assert landmark_error(result, thorax, offset=np.array([0, 0, 300])) < 1.5
    assert (result.fixed, result.moving) == (fixed, moving)
    assert "HU + 1024" in result.recall("notes")[0]
    assert result.fixed.GetDisplayNode().GetAutoWindowLevel()  # the two-colour view leaves the user's display alone
    logic.show(result, "scan")
    assert result.fixed.GetDisplayNode().GetWindowLevelMin() == pytest.approx(24)


def test_a_scan_under_a_warp_is_registered_as_warped(logic, pair, thorax):
    truth = addTransform(thorax.motion().forward, "Truth", pair.exhale, pair.inhale)
    pair.inhale.SetAndObserveTransformNodeID(truth.GetID())
    result = logic.register(pair.exhale, pair.inhale, preset="fast")
    points = thorax.exhale_landmarks
    assert facts.distances(facts.placed_under(result.movingToFixed, points), points).mean() < 1.0
    assert result.moving.GetName() == "Inhale (as registered)"


def test_bad_input_is_named_and_leaves_the_scene_as_it_was(logic, pair, thorax):
    empty = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "New")
    colour = slicer.util.addVolumeFromArray(np.zeros((9, 9, 9, 3), np.uint8), nodeClassName="vtkMRMLVectorVolumeNode")
    flat = addVolume(thorax.exhale.cropped(np.s_[20:21, :, :]), "Slice")
    blank = addLabelMap(Volume(np.zeros(thorax.grid.shape, np.uint8), thorax.grid), "Blank")
    before = facts.everything()
    for job, scans, options, message in [
        (logic.register, (pair.exhale, None), {}, "The moving scan must be a node"),
        (logic.register, (empty, pair.inhale), {}, '"New", holds no image'),
        (logic.register, (colour, pair.inhale), {}, "several values a voxel"),
        (logic.register, (pair.exhale, pair.inhale), {"sampels": 3}, "Did you mean samples"),
        (logic.register, (flat, pair.inhale), {}, "The fixed scan"),
        (logic.register, (pair.exhale, pair.inhale), {"movingMask": blank}, "The moving mask is empty"),
        (logic.ventilation, (pair.exhale, pair.exhale), {}, "no breath"),
        (logic.phases, ([pair.exhale],), {}, "two or more volumes"),
    ]:
        with pytest.raises(InputError, match=message):
            job(*scans, **options)
        assert facts.everything() == before


def test_ventilation_is_the_engines_map_on_the_exhale_scan(result, thorax):
    """The fixture gave inhale first."""
    assert (result.fixed.GetName(), result.moving.GetName()) == ("Exhale", "Inhale")
    expected = lungreg.ventilation(thorax.exhale, thorax.inhale, preset="fast")
    node = result.ventilation
    assert np.abs(slicer.util.arrayFromVolume(node) - expected.ventilation.voxels).max() < 1e-3
    assert node.GetVoxelValueQuantity().GetCodeMeaning() == "fractional volume change"
    assert (node.GetVoxelValueUnits().GetCodeValue(), result.uncertainty.GetVoxelValueUnits().GetCodeValue()) == (
        "1",
        "mm",
    )
    assert node.GetDisplayNode().GetColorNode().GetName() == "LungRegistration Ventilation"
    assert node.GetAttribute("DicomRtImport.DoseVolume") is None
    assert landmark_error(result, thorax) < 1.5
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    outputs = filter(None, (getattr(result, role) for role in ROLES if role not in ("fixed", "moving")))
    folders = [hierarchy.GetItemName(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node))) for node in outputs]
    assert folders == ["Ventilation of Exhale"] * 10


def test_ventilation_from_another_tools_transform(logic, pair, thorax):
    backwards = addTransform(thorax.motion().backward, "Theirs", pair.inhale, pair.exhale)
    result = logic.ventilation(pair.exhale, pair.inhale, transform=backwards, map="density", smoothing_mm=10)
    lungs = thorax.exhale_lungs.voxels > 0
    assert landmark_error(result, thorax) < 0.3
    assert spearmanr(slicer.util.arrayFromVolume(result.ventilation)[lungs], thorax.ventilation.voxels[lungs])[0] > 0.6
    assert result.summary["map_settings"]["smoothing_mm"] == 10


def test_each_view_shows_what_it_names(host, logic, result):
    def picture(view):
        logic.show(result, view)
        return host.views.layers("Green").astype(int)

    def colourfulness(pixels):
        return np.ptp(pixels, axis=-1)

    logic.show(result)
    plain = picture("scan")
    nodes = facts.everything()
    assert not colourfulness(plain).any()
    assert colourfulness(picture("after"))[60:-80].mean() < 0.5 * colourfulness(picture("before"))[60:-80].mean()
    assert not colourfulness(picture("checkerboard")).any() and (picture("checkerboard") != plain).any()
    for view, title in (("ventilation", "Ventilation"), ("jacobian", "Jacobian"), ("uncertainty", "Uncertainty (mm)")):
        painted = (picture(view) != plain).any(axis=-1)
        assert 0.05 < painted.mean() < 0.5 and np.median(plain[painted]) < 100  # the lungs, and only those
        (legend,) = slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode")
        assert legend.GetTitleText() == title
    red, green, blue = (picture("field") - 0.4 * plain)[170:250].mean(axis=(0, 1))
    assert blue > red > green  # violet: the lungs' base moves down
    picture("scan")
    assert len(facts.everything()[0]) == len(nodes[0]) and facts.everything()[1] == nodes[1]
    with pytest.raises(InputError, match=r"has no view 'supervoxels'\. It has: ventilation, after"):
        logic.show(result, "supervoxels")


PHASES = (0.25, 0.5, 0.75, 0.0)


def test_a_sequence_breathes_in_its_own_browser(host, logic, thorax, tmp_path):
    sequence, _ = facts.sequence_of([addVolume(thorax.scan(phase), "Phase") for phase in PHASES], (3, 5, 7, 9))
    tumour = addLabelMap(thorax.tumour(0.5), "GTV")
    logic.phases(sequence, reference=1, contour=tumour, preset="fast")
    assert len(slicer.util.getNodesByClass("vtkMRMLSequenceBrowserNode")) == 1
    host.save_and_reload(tmp_path / "scene.mrb")

    (result,) = logic.results()
    assert result.passed and result.fixed.GetName() == "4DCT [5]"
    for number, phase in enumerate(PHASES):
        result.browser.SetSelectedItemNumber(number)
        moved = facts.placed_under(result.playingTransform, thorax.inhale_landmarks)
        assert facts.distances(moved, thorax.landmarks(phase)).mean() < 1.5
        assert result.playingTransform.GetTransformFromParent().GetInterpolationModeAsString() == "Linear"
        contour = facts.segment_mask(result.playingContour, "GTV", result.fixed)
        assert facts.dice(contour, thorax.tumour(phase).voxels) > 0.75
        assert facts.segment_mask(result.itv, "ITV", result.fixed)[contour].all()
    path = slicer.util.arrayFromMarkupsControlPoints(result.path) * facts.RAS
    assert facts.distances(path, [thorax.tumour_centre_mm(phase) for phase in PHASES]).max() < 2
    volumes = {label: row["Lung volume (ml)"] for label, row in facts.table_rows(result.curve).items()}
    assert [max(volumes, key=volumes.get), min(volumes, key=volumes.get)] == ["4DCT [5]", "4DCT [9]"]
    assert slicer.util.arrayFromVolume(result.midPosition).shape == thorax.grid.shape
    assert logic.report(result, tmp_path / "report.html").passed
    assert "ITV" in (tmp_path / "report.html").read_text("utf-8")


def test_volumes_are_ordered_by_name_and_become_a_sequence(logic, thorax):
    names = {"CT 50%": 0.5, "CT average": 0.3, "CT 0%": 0.0, "CT 25%": 0.25}
    nodes = [addVolume(regrid(thorax.scan(phase), thorax.grid), name) for name, phase in names.items()]
    result = logic.phases(nodes, preset="fast")
    assert list(facts.table_rows(result.curve)) == ["0%", "25%", "50%"]
    assert result.fixed is nodes[2] and "CT average" in result.recall("notes")[0]
    result.browser.SetSelectedItemNumber(2)
    assert np.array_equal(*map(slicer.util.arrayFromVolume, (result.playingScan, nodes[0])))
    moved = facts.placed_under(result.playingTransform, thorax.exhale_landmarks)
    assert facts.distances(moved, thorax.inhale_landmarks).mean() < 1.5
