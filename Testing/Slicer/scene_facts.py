"""What the tests read from the scene, by Slicer's own calls and not by the code under test."""

import numpy as np
import slicer
import vtk

RAS = np.array([-1, -1, 1])


def everything():
    """The scene's nodes and folders."""
    hierarchy, items = slicer.mrmlScene.GetSubjectHierarchyNode(), []
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), items, True)
    return sorted(node.GetID() for node in slicer.mrmlScene.GetNodes()), sorted(map(hierarchy.GetItemName, items))


def placed_under(transform, points_mm):
    """Where LPS points land when they are put under a transform node."""
    to_world = vtk.vtkGeneralTransform()
    transform.GetTransformToWorld(to_world)
    return np.array([to_world.TransformPoint(point) for point in (points_mm * RAS).tolist()]) * RAS


def distances(first, second):
    return np.linalg.norm(np.asarray(first) - second, axis=-1)


def linear_transform(matrix):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    slicer.util.updateTransformMatrixFromArray(node, np.array(matrix, float))
    return node


def shift(offset_ras):
    matrix = np.eye(4)
    matrix[:3, 3] = offset_ras
    return linear_transform(matrix)


def segment_mask(segmentation, name, reference):
    segment_id = segmentation.GetSegmentation().GetSegmentIdBySegmentName(name)
    return slicer.util.arrayFromSegmentBinaryLabelmap(segmentation, segment_id, reference) > 0


def dice(first, second):
    first, second = first > 0, second > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def table_rows(node):
    """Each row by its first cell."""
    table = node.GetTable()
    columns = [table.GetColumn(n) for n in range(table.GetNumberOfColumns())]
    rows = [{column.GetName(): column.GetValue(row) for column in columns} for row in range(table.GetNumberOfRows())]
    return {row[columns[0].GetName()]: row for row in rows}


def sequence_of(volumes, values, name="4DCT"):
    """A sequence with a browser, as the DICOM import leaves it. The volume nodes leave the scene."""
    sequence = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode", name)
    for value, node in zip(values, volumes, strict=True):
        sequence.SetDataNodeAtValue(node, str(value))
        slicer.mrmlScene.RemoveNode(node)
    browser = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceBrowserNode")
    browser.SetAndObserveMasterSequenceNodeID(sequence.GetID())
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    return sequence, browser
