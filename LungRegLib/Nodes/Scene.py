"""Adding nodes to the scene and to its subject hierarchy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import slicer
import vtk

Node = Any


def addNode(className: str, name: str) -> Node:
    """The name is made unique: a node selector does not signal a change between two nodes of one name."""
    return slicer.mrmlScene.AddNewNodeByClass(className, slicer.mrmlScene.GetUniqueNameByString(name))


def removeWithDisplay(node: Node) -> None:
    """With its display nodes, of which a legend would otherwise stay in the views."""
    owned = [node.GetNthDisplayNode(n) for n in range(node.GetNumberOfDisplayNodes())]
    for part in filter(None, (*owned[1:], node, *owned[:1], node.GetStorageNode())):
        if part.GetScene():
            slicer.mrmlScene.RemoveNode(part)


def hierarchy() -> Node:
    return slicer.mrmlScene.GetSubjectHierarchyNode()


def parentItem(node: Node) -> int:
    """The study or folder that holds a node."""
    item = hierarchy().GetItemByDataNode(node)
    return hierarchy().GetItemParent(item) if item else hierarchy().GetSceneItemID()


def _items() -> set[int]:
    children = vtk.vtkIdList()
    hierarchy().GetItemChildren(hierarchy().GetSceneItemID(), children, True)
    return set(map(children.GetId, range(children.GetNumberOfIds())))


@contextlib.contextmanager
def allOrNothing() -> Iterator[None]:
    """If the block fails, the nodes and folders that it added go again."""
    scene = slicer.mrmlScene
    nodes, items = set(scene.GetNodes()), _items()
    try:
        yield
    except BaseException:
        for node in set(scene.GetNodes()) - nodes:
            if node.GetScene():  # in the application, a display node leaves with its owner
                scene.RemoveNode(node)
        for item in _items() - items:
            hierarchy().RemoveItem(item, False, False)
        raise
