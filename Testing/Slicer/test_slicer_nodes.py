"""Nodes to the engine's values and back, on real MRML."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from scipy.spatial.transform import Rotation

from lungreg import Field, Grid, InputError, Volume
from lungreg.geometry.field_algebra import move_points
from lungreg.geometry.resample import resample, sample
from lungreg.geometry.segment import Segment
from lungreg.io.images import to_sitk
from LungRegLib.Inputs import ChosenScan
from LungRegLib.Nodes import Points, Segmentations, Transforms, Volumes
from LungRegLib.Nodes.Scene import allOrNothing
from LungRegLib.Nodes.Voxels import imageOf
from LungRegLib.Process import Origin
from LungRegLib.Result import MARK, Result
from Testing.Engine.input_dicom import ct_slices, decimals, save
from Testing.Slicer import scene_facts as facts

OBLIQUE = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
GRID = Grid((18, 26, 34), (2.0, 2.6, 3.5), (30, -12, 80), OBLIQUE)
SLOPE = np.array([3.0, -2.0, 5.0])


def ramp(grid=GRID):
    return Volume((grid.points_mm() @ SLOPE).astype(np.float32), grid)


def wavy_field():
    grid = Grid.around(GRID.corners_mm(12), (5, 6, 7), OBLIQUE.T)
    return Field(4 * np.sin(grid.points_mm()[..., ::-1] / 25), grid)


def inner_points(count=60):
    return GRID.to_mm(np.random.default_rng(0).uniform(3, GRID.size - 4, (count, 3)))


def warp():
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    Transforms.setField(node, wavy_field())
    return node


def turn():
    matrix = np.eye(4)
    matrix[:3] = np.column_stack([Rotation.from_euler("y", 25, degrees=True).as_matrix(), (9, -300, 4)])
    return facts.linear_transform(matrix)


def nested(*nodes):
    for child, parent in zip(nodes, nodes[1:], strict=False):  # noqa: RUF007
        child.SetAndObserveTransformNodeID(parent.GetID())
    return nodes[0]


PARENTS = {
    "linear": turn,
    "mirror": lambda: facts.linear_transform(np.diag([-1, 1, 1, 1])),
    "nested": lambda: nested(facts.shift((5, 6, 7)), turn()),
    "shear": lambda: facts.linear_transform([[1, 0.2, 0, 0], [0, 1, 0, 0], [0, 0, 1.1, 0], [0, 0, 0, 1]]),
    "warp": warp,
    "warp under linear": lambda: nested(warp(), turn()),
}


@pytest.mark.parametrize("parent", PARENTS)
def test_a_volume_is_read_where_the_views_show_it(host, parent):
    node, transform = Volumes.addVolume(ramp(), "Ramp"), PARENTS[parent]()
    node.SetAndObserveTransformNodeID(transform.GetID())
    points = inner_points()
    seen = sample(Volumes.volumeFromNode(node, "the scan"), facts.placed_under(transform, points))
    assert np.abs(seen - points @ SLOPE).max() < (0.5 if "warp" in parent else 0.01)  # 0.5 is 0.08 mm


def test_a_volume_node_agrees_with_simpleitk(host, tmp_path):
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLVolumeArchetypeStorageNode")
    storage.SetFileName(str(tmp_path / "ramp.nrrd"))
    assert storage.WriteData(Volumes.addVolume(ramp(), "Ramp"))
    image = sitk.ReadImage(tmp_path / "ramp.nrrd")
    assert image[5, 7, 11] == pytest.approx(np.dot(image.TransformIndexToPhysicalPoint((5, 7, 11)), SLOPE), abs=1e-3)


def test_a_left_handed_file_is_the_same_in_patient_space(host, tmp_path):
    sitk.WriteImage(to_sitk(ramp(GRID.cropped((slice(None), slice(None), slice(None, None, -1))))), tmp_path / "a.nrrd")
    node = slicer.modules.volumes.logic().AddArchetypeVolume(str(tmp_path / "a.nrrd"), "Ramp")
    points = inner_points()
    assert sample(Volumes.volumeFromNode(node, "the scan"), points) == pytest.approx(points @ SLOPE, abs=0.01)


def test_a_transform_node_agrees_with_simpleitk_and_reads_back(host, tmp_path):
    node, field, points = warp(), wavy_field(), inner_points()
    storage = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformStorageNode")
    storage.SetFileName(str(tmp_path / "field.h5"))
    assert storage.WriteData(node)
    by_itk = [sitk.ReadTransform(str(tmp_path / "field.h5")).TransformPoint(point) for point in points[:8].tolist()]
    assert facts.distances(by_itk, move_points(field, points[:8])).max() < 1e-3
    assert facts.distances(facts.placed_under(node, move_points(field, points)), points).max() < 0.02
    back = Transforms.fieldFromNode(node)
    assert back.grid.matches(field.grid) and np.array_equal(back.vectors_mm, field.vectors_mm)


def test_an_inverted_transform_is_refused_and_any_transform_can_be_sampled(host):
    node, points = nested(warp(), facts.shift((5, 6, 7))), inner_points()
    node.Inverse()
    with pytest.raises(InputError, match="inverted or edited"):
        Transforms.fieldFromNode(node)
    assert (
        facts.distances(
            facts.placed_under(node, move_points(Transforms.sampledField(node, [GRID]), points)), points
        ).max()
        < 0.2
    )


def test_a_transform_moves_points_as_before_after_save_and_load(host, tmp_path):
    grid = GRID.respaced(5.0)
    step = np.zeros((*grid.shape, 3), np.float32)
    step[:, :, grid.shape[2] // 2 :] = 15 * OBLIQUE[:, 2]  # sliding, where a cubic overshoots
    scan = Volumes.addVolume(ramp(), "Ramp")
    Transforms.addTransform(Field(step, grid), "Sliding", scan, scan)
    points = inner_points(400)
    before = facts.placed_under(slicer.util.getNode("Sliding"), points)
    host.save_and_reload(tmp_path / "scene.mrb")
    assert facts.distances(facts.placed_under(slicer.util.getNode("Sliding"), points), before).max() < 1e-6


def ball(radius_mm=18):
    inside = facts.distances(GRID.points_mm(), GRID.corners_mm().mean(axis=0)) < radius_mm
    return Segment(inside.view(np.uint8), GRID, (0.1, 0.2, 0.3))


def test_an_oblique_segment_under_a_warp_is_not_cropped(host):
    scan = Volumes.addVolume(ramp(), "Ramp")
    node = Segmentations.addSegmentation({"Ball": ball()}, "Contours", scan)
    assert np.array_equal(facts.segment_mask(node, "Ball", scan), ball().voxels)
    node.SetAndObserveTransformNodeID(warp().GetID())
    read = Segmentations.segmentsFromNode(node, "the mask")["Ball"]
    fine = GRID.respaced(1.0)
    expected = resample(ball(), fine, wavy_field(), order="nearest").voxels > 0
    assert read.voxels.sum() * read.grid.voxel_ml == pytest.approx(expected.sum() * fine.voxel_ml, rel=0.02)
    assert read.grid.points_mm(read.voxels > 0).mean(axis=0) == pytest.approx(
        fine.points_mm(expected).mean(axis=0), abs=0.3
    )


def test_segments_are_chosen_by_name_or_else_by_visibility(host):
    scan = Volumes.addVolume(ramp(), "Ramp")
    node = Segmentations.addSegmentation({"A": ball(), "B": ball(9), "C": ball(12)}, "Contours", scan)
    first, second, third = node.GetSegmentation().GetSegmentIDs()
    node.GetSegmentation().GetSegment(third).SetName("A")
    node.GetDisplayNode().SetSegmentVisibility(second, False)
    assert list(Segmentations.segmentsFromNode(node, "the mask")) == ["A", "A (2)"]
    assert Segmentations.segmentsFromNode((node, "B"), "the mask")["B"].voxels.sum() == ball(9).voxels.sum()
    with pytest.raises(InputError, match=r'has no segment "D"\. It has: A, B, A'):
        Segmentations.segmentsFromNode((node, "D"), "the mask")
    for segment in (first, third):
        node.GetDisplayNode().SetSegmentVisibility(segment, False)
    with pytest.raises(InputError, match='The mask, "Contours", is empty'):
        Segmentations.segmentsFromNode(node, "the mask")


def test_a_segment_that_is_a_surface_is_filled_without_changing_the_node(host):
    sphere = vtk.vtkSphereSource(radius=20, theta_resolution=40, phi_resolution=40, center=(10, 20, 30))
    sphere.Update()
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.SetSourceRepresentationToClosedSurface()
    node.SetReferenceImageGeometryParameterFromVolumeNode(Volumes.addVolume(ramp(), "Ramp"))
    node.AddSegmentFromClosedSurfaceRepresentation(sphere.GetOutput(), "Ball")
    mask = Segmentations.segmentsFromNode(node, "the mask")["Ball"]
    assert mask.voxels.sum() * mask.grid.voxel_ml == pytest.approx(33.5, rel=0.03)
    assert mask.grid.points_mm(mask.voxels > 0).mean(axis=0) == pytest.approx((-10, -20, 30), abs=0.5)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_points_are_read_in_world_space_and_must_all_be_placed(host):
    node = Points.addPoints(inner_points(3), ["a", "b", "c"], "Points")
    node.SetAndObserveTransformNodeID(facts.shift((1, 2, 3)).GetID())
    assert Points.pointsFromNode(node, "the points") == pytest.approx(inner_points(3) + np.array([-1, -2, 3]))
    node.UnsetNthControlPointPosition(1)
    with pytest.raises(InputError, match="not placed"):
        Points.pointsFromNode(node, "the points")


def test_a_playing_sequence_does_not_change_the_scan_that_was_chosen(host):
    frames = [Volumes.addVolume(Volume(ramp().voxels + n, GRID), "Frame") for n in range(2)]
    sequence, browser = facts.sequence_of(frames, (0, 1))
    proxy = browser.GetProxyNode(sequence)
    proxy.SetAndObserveTransformNodeID(facts.shift((0, 0, 9)).GetID())
    shown, second = ChosenScan(proxy, "the scan").shown, ChosenScan((sequence, 1), "the scan").shown
    browser.SetSelectedItemNumber(1)
    assert np.array_equal(shown.voxels, ramp().voxels) and np.array_equal(second.voxels, ramp().voxels + 1)
    assert second.grid.matches(GRID.shifted((0, 0, 9)))
    with pytest.raises(InputError, match="sequence of 2 frames"):
        ChosenScan((sequence, 2), "the scan")


def test_a_result_knows_its_scan_under_later_transforms_and_refuses_a_changed_one(host, tmp_path):
    left_handed = ramp(GRID.cropped((slice(None, None, -1), slice(None), slice(None))))
    node = Volumes.addVolume(left_handed, "Ramp")
    ChosenScan(node, "the scan").record(Result.create("Result", node), "fixed")
    node.SetAndObserveTransformNodeID(warp().GetID())
    host.save_and_reload(tmp_path / "scene.mrb")
    (result,) = Result.inScene()
    kept = result.volume("fixed")
    assert kept.grid.matches(left_handed.grid) and np.array_equal(kept.voxels, left_handed.voxels)
    result.fixed.HardenTransform()
    with pytest.raises(InputError, match='"Ramp" has been changed since'):
        result.volume("fixed")
    result.node.SetAttribute(MARK, "2")
    with pytest.raises(InputError, match="not a result that this version"):
        Result(result.node)


def test_a_failure_takes_back_the_nodes_and_folders_it_added(host):
    scan = Volumes.addVolume(ramp(), "Ramp")
    before = facts.everything()
    with pytest.raises(MemoryError), allOrNothing():
        Result.create("Result", scan).add("movingOnFixed", Volumes.addVolume(ramp(), "Warped"))
        raise MemoryError
    assert facts.everything() == before


def under_acquisition_transform(volume, shifts_mm):
    """As Slicer's DICOM plugin places slices that lie this far along the normal from evenly spaced ones."""
    node = Volumes.addVolume(volume, "Series")
    grid, directions = volume.grid.transformed(Volumes.FLIP), vtk.vtkMatrix4x4()
    corners = imageOf(np.tile(np.outer(shifts_mm, grid.direction[:, 2])[:, None, None], (1, 2, 2, 1)))
    corners.SetOrigin(node.GetOrigin())
    corners.SetSpacing(*grid.spacing_mm * (*grid.size[:2], 1))
    node.GetIJKToRASDirectionMatrix(directions)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(corners)
    parent = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    parent.SetAndObserveTransformToParent(transform)
    node.SetAndObserveTransformNodeID(parent.GetID())
    return node


@pytest.mark.parametrize("widening", [0.002, 0.6])
def test_a_series_under_an_acquisition_transform_keeps_its_place_and_identity(host, thorax, tmp_path, widening):
    grid = thorax.grid
    shifts_mm = widening * np.maximum(np.arange(grid.shape[0]) - 30, 0)
    starts = grid.to_mm([(0, 0, k) for k in range(grid.shape[0])]) + np.outer(shifts_mm, grid.direction[:, 2])
    heights = np.broadcast_to((starts @ grid.direction[:, 2])[:, None, None], grid.shape).astype(np.float32)
    slices = ct_slices(thorax.exhale)
    for image, start in zip(slices, starts, strict=True):
        image.ImagePositionPatient = decimals(start)
    node = under_acquisition_transform(Volume(heights, grid), shifts_mm)
    node.AddDefaultStorageNode(str(save(slices, tmp_path)[-1]))

    scan = ChosenScan(node, "the scan")
    assert np.abs(scan.shown.voxels - scan.shown.grid.points_mm() @ grid.direction[:, 2]).max() < 0.1
    recorded = scan.record(Result.create("Result", node), "fixed")
    assert (recorded is node) == (widening < 0.01)
    for shown in (scan.shown, ChosenScan(recorded, "its copy").shown):
        assert len(Origin.planningSeries(shown).dicom_slices) == len(slices)
    node.GetParentTransformNode().SetAndObserveTransformNodeID(facts.shift((0, 0, 1)).GetID())
    assert Origin.seriesOf(ChosenScan(node, "the scan").shown, "the scan") is None


def test_the_frames_of_an_imported_sequence_know_their_own_files(host, thorax, tmp_path):
    files = [save(ct_slices(ramp()), tmp_path / name) for name in "AB"]
    sequence, browser = facts.sequence_of([Volumes.addVolume(ramp(), name) for name in "AB"], range(2))
    sequence.SetAttribute("MultiVolume.FrameFileList", ",".join(map(str, files[0] + files[1])))
    browser.SetSelectedItemNumber(1)
    parts = (sequence, 0), (sequence, 1), browser.GetProxyNode(sequence)
    assert [ChosenScan(part, "it").shown.dicomFile.parent.name for part in parts] == ["A", "B", "B"]
