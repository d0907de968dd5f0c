"""A result's deformation vector field (DVF) at every voxel of one of its scans."""

from __future__ import annotations

from lungreg.geometry.field import Field
from lungreg.geometry.field_algebra import field_on
from lungreg.geometry.grid import Array
from lungreg.io.output import check_output_file
from lungreg.io.voxel_fields import write_voxel_field
from lungreg.jobs.declaration import Outcome
from lungreg.jobs.field import FieldJob
from lungreg.progress import Progress


def run(job: FieldJob, progress: Progress) -> Field | Array:
    check_output_file(job.output, job.overwrite)
    progress.report(0, "Interpolating")
    other, scan, motion = job.loaded.towards(job.on, "on")
    field = field_on(motion.forward, scan.grid)
    if field.vectors_mm is motion.forward.vectors_mm:  # the caller may change the array
        field = Field(field.to_numpy(), scan.grid)
    if job.units == "mm":
        if job.output is not None:
            field.save(job.output)
        return field
    steps = field.to_voxels(other.grid)
    if job.output is not None:
        write_voxel_field(steps, scan, job.output)
    return steps


def outcome(job: FieldJob, field: Field | Array) -> Outcome:
    return Outcome(job.loaded.checks, [f"Saved as {job.output}."])
