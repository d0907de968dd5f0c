"""One small generated pair for all tests, which must not change its arrays."""

from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from lungreg.phantom import breathing_thorax


@pytest.fixture(scope="session")
def thorax():
    """A tidal breath on an anisotropic, slightly oblique grid. See `lungreg.phantom.Thorax` for what it offers."""
    return breathing_thorax((3.4, 3.7, 4.2), direction=Rotation.from_euler("xz", (3, 5), degrees=True).as_matrix())


@pytest.fixture(scope="session")
def thorax_files(thorax, tmp_path_factory):
    """Paths: `.inhale`, `.exhale`, `.inhale_lungs`, `.exhale_lungs` (NRRD) and `.inhale_landmarks`, ... (CSV, LPS)."""
    folder = tmp_path_factory.mktemp("thorax")
    files = {name: folder / f"{name}.nrrd" for name in ("inhale", "exhale", "inhale_lungs", "exhale_lungs")}
    for name, path in files.items():
        image = sitk.GetImageFromArray(getattr(thorax, name).voxels)
        image.SetSpacing(thorax.grid.spacing_mm)
        image.SetOrigin(thorax.grid.origin_mm)
        image.SetDirection(thorax.grid.direction.ravel())
        sitk.WriteImage(image, path)
    for name in ("inhale_landmarks", "exhale_landmarks"):
        files[name] = folder / f"{name}.csv"
        np.savetxt(files[name], getattr(thorax, name), "%.3f", ",", header="l,p,s", comments="")
    return SimpleNamespace(**files)
