"""What the tests of planning put into nodes."""

from lungreg.geometry.segment import Segment


def gray(points_mm):
    return 20 + 0.05 * points_mm[..., 2]


def tumour_of(thorax, phase, name="GTV"):
    return {name: Segment(thorax.tumour(phase).voxels, thorax.grid, (1.0, 0.0, 0.5))}
