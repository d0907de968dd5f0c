"""Runs a peer that is a Python package, in a process of its own, on the files in the current folder.

    python python_peers.py ants|convexadam [lung]

The interpreter may be another environment's, so nothing of this project is imported.
"""

import sys

import numpy as np


def ants_syn(lung):
    """SyN with local correlation and no level at full size, which alone would take many minutes."""
    import ants

    ants.registration(
        ants.image_read("fixed.nii"),
        ants.image_read("moving.nii"),
        "SyNOnly",
        initial_transform="identity",
        mask=ants.image_read("fixed_lungs.nii") if lung else None,
        syn_metric="CC",
        syn_sampling=2,
        reg_iterations=(80, 40, 20, 0),
        outprefix="ants",
    )


def convex_adam(lung):
    """The package's defaults; for lungs, its masking, with a finer grid that searches as far."""
    import nibabel
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    scans = [torch.from_numpy(nibabel.load(f"{name}.nii").get_fdata()).contiguous() for name in ("fixed", "moving")]
    masks = {"path_fixed_mask": "fixed_lungs.nii", "path_moving_mask": "moving_lungs.nii"}
    options = {"use_mask": True, "grid_sp": 4, "disp_hw": 6, **masks} if lung else {}
    offsets = convex_adam_pt(*scans, device=torch.device("cpu"), dtype=torch.float32, **options)
    np.save("offsets.npy", offsets.astype(np.float32))


if __name__ == "__main__":
    {"ants": ants_syn, "convexadam": convex_adam}[sys.argv[1]](lung="lung" in sys.argv[2:])
