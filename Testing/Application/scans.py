"""Generated DICOM for the application to load: one patient, with uneven series and doses, and a stranger."""

import numpy as np
from pydicom import uid

from lungreg import Grid
from lungreg.phantom import breathing_thorax
from Testing.Engine.input_dicom import ct_slices, save, uneven_slices
from Testing.Engine.planning_dicom import save_dose

SOFT_TISSUE = {"WindowCenter": 40, "WindowWidth": 400}


def write_scans(folder):
    thorax = breathing_thorax((3.4, 3.4, 4.0))

    def tags(name, patient):
        study = {
            "PatientID": patient,
            "PatientName": patient,
            "StudyInstanceUID": uid.generate_uid(entropy_srcs=[patient]),
        }
        return SOFT_TISSUE | study | {"SeriesDescription": name}

    for name, phase in {"CT 0%": 0.5, "CT 30%": 0.2, "CT 50%": 0.0}.items():
        save(ct_slices(thorax.scan(phase), **tags(name, "Generated")), folder / name)
    save(ct_slices(thorax.inhale, **tags("Stranger", "Other")), folder / "Stranger")

    rounded = ct_slices(thorax.exhale, **tags("Rounded", "Generated"))
    for image in rounded[1:-1:3]:
        image.ImagePositionPatient[2] = f"{float(image.ImagePositionPatient[2]) + 0.01:.3f}"
    save(rounded, folder / "Rounded")
    count = thorax.grid.shape[0]
    kept = [*range(0, 12, 2), *range(12, count)]
    save(uneven_slices(thorax.exhale, kept, **tags("Uneven", "Generated")), folder / "Uneven")

    centre = thorax.tumour_centre_mm(0)

    def gray(points_mm):
        return 60 * np.exp(-np.square((points_mm - centre) / 60).sum(axis=-1))

    grid = Grid.around(thorax.grid.corners_mm(), 6)
    save_dose(folder / "dose.dcm", grid, gray)
    save_dose(folder / "foreign dose.dcm", grid, gray, FrameOfReferenceUID="1.2.3.999")
