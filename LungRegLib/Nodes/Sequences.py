"""Sequences that play together in one browser."""

from collections.abc import Iterable

import slicer

from LungRegLib.Nodes.Scene import Node, addNode


def addSequence(frames: Iterable[tuple[str, Node]], name: str, like: Node | None = None) -> Node:
    """A sequence of copies of the nodes, each at its index value. With `like`, the two can share a browser."""
    sequence = addNode("vtkMRMLSequenceNode", name)
    sequence.SetIndexName(like.GetIndexName() if like else "phase")
    sequence.SetIndexUnit(like.GetIndexUnit() if like else "")
    sequence.SetIndexType(like.GetIndexType() if like else sequence.TextIndex)
    for value, node in frames:
        sequence.SetDataNodeAtValue(node, value)
    return sequence


def play(sequence: Node, browser: Node) -> Node:
    """Add a sequence to a browser, and return the node that shows its frames."""
    browser.AddSynchronizedSequenceNode(sequence)
    browser.SetSelectedItemNumber(max(browser.GetSelectedItemNumber(), 0))
    slicer.modules.sequences.logic().UpdateProxyNodesFromSequences(browser)
    return browser.GetProxyNode(sequence)
