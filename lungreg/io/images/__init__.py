"""Image files (NRRD, NIfTI, MetaImage) and other libraries' images, as volumes."""

from lungreg.io.images.header import IMAGE_SUFFIXES, ImageHeader, is_image_file
from lungreg.io.images.labels import whole_labels
from lungreg.io.images.read import in_memory, read_header, read_volume, read_voxels, volume_of
from lungreg.io.images.simple_itk import from_sitk, grid_of, itk_cause, placed, reading, to_sitk
from lungreg.io.images.write import write_image, write_volume

__all__ = [
    "IMAGE_SUFFIXES",
    "ImageHeader",
    "from_sitk",
    "grid_of",
    "in_memory",
    "is_image_file",
    "itk_cause",
    "placed",
    "read_header",
    "read_volume",
    "read_voxels",
    "reading",
    "to_sitk",
    "volume_of",
    "whole_labels",
    "write_image",
    "write_volume",
]
