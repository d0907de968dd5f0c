"""The registration job: two scans in, a checked motion out."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from lungreg.analysis.checks.registration import check_registration
from lungreg.errors import InputError
from lungreg.features.lung_masks import lungs_of
from lungreg.geometry.field import Motion
from lungreg.geometry.scan import Scan
from lungreg.geometry.volume import Volume
from lungreg.io.scans import Source, load_labels, load_scan
from lungreg.kernels.threads import parallel_map, using_threads
from lungreg.progress import Progress, ProgressCallback
from lungreg.registration.pair import Pair
from lungreg.registration.pipeline import find_motion, stages_of
from lungreg.results.registration import Registration
from lungreg.settings import check_seed, load_settings
from lungreg.settings.registration import RegistrationSettings

Preset = str | os.PathLike[str] | RegistrationSettings


def register(
    fixed: Source,
    moving: Source,
    *,
    method: str | None = None,
    preset: Preset = "default",
    fixed_mask: Source | None = None,
    moving_mask: Source | None = None,
    maps: Collection[str] = (),
    start: Motion | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: ProgressCallback | None = None,
    **overrides: Any,
) -> Registration:
    """Find the motion between two lung CT scans, and check it.

    Parameters
    ----------
    fixed, moving
        Each an image file, a DICOM folder, a `Volume` or a SimpleITK image. They need not be aligned.
    method
        "tree" (Heinrich et al., 2013) or "supervoxel" (Szmul et al., 2016). By default the preset's, or "tree".
    preset
        "default", "fast", "paper", a TOML file, or settings from `load_settings`.
    fixed_mask, moving_mask
        Lung masks on any grid, in place of the automatic ones. With both, the scans need not be in HU.
    maps
        Extra volumes: "jacobian", "inverse_consistency", "uncertainty", and for their method "supervoxels" or
        "hyper_label".
    start
        A motion that is right to a few millimetres, such as a neighbouring phase's. It is refined without a search.
    seed
        The same seed gives the same result, whatever the number of threads.
    threads
        By default, all cores that the process may use.
    progress
        Called with the share that is done and the name of the stage that starts.
    **overrides
        Single settings, which change the preset's.

    Returns
    -------
    Registration
        Also if a check fails: see its `passed` and `checks`.
    """
    settings = load_settings(method, preset, **overrides)
    check_request(settings, maps, seed)
    bar = Progress(progress)
    with using_threads(threads):
        with bar.stage(0, "Reading"):
            need_hu = fixed_mask is None or moving_mask is None
            given = [(fixed, fixed_mask, "fixed"), (moving, moving_mask, "moving")]
            inputs = parallel_map(lambda side: _read(*side, need_hu), given)
        with bar.stage(0.1, "Finding the lungs"):
            fixed_lungs, moving_lungs = parallel_map(lambda side: lungs_of(*side), inputs)
        scans = inputs[0][0], inputs[1][0]
        result = register_scans(scans, (fixed_lungs, moving_lungs), settings, bar.part(0.15, 1), maps, start, seed)
    bar.report(1, "Done")
    return result


def check_request(settings: RegistrationSettings, maps: Collection[str], seed: int) -> None:
    """Refuse, before any work, what `register_scans` could not do."""
    for name in maps:
        if name not in settings.maps:
            raise InputError(f"The {settings.method} method makes no {name!r} map, only: {', '.join(settings.maps)}.")
    check_seed(seed)


def register_scans(
    scans: tuple[Scan, Scan],
    lungs: tuple[Volume, Volume],
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str] = (),
    start: Motion | None = None,
    seed: int = 0,
) -> Registration:
    """`register` for other jobs, which have the fixed and the moving scan read and their lungs found."""
    with progress.stage(0, "Aligning"):
        pair = Pair.of(scans, lungs)
    start = start and pair.in_frame(start)
    motion, found = find_motion(pair, stages_of(settings, maps), settings, seed, progress.part(0.05, 0.9), start)
    return checked_result(scans, lungs, pair.in_patient(motion), settings, progress.part(0.9, 1), maps, found, seed)


def checked_result(
    scans: tuple[Scan, Scan],
    lungs: tuple[Volume, Volume],
    motion: Motion,
    settings: RegistrationSettings,
    progress: Progress,
    maps: Collection[str] = (),
    found: dict[str, Volume] | None = None,
    seed: int = 0,
) -> Registration:
    """The result for a motion, wherever it comes from. `found` has the maps that only a search can make."""
    with progress.stage(0, "Checking"):
        checks = check_registration(*scans, motion, *lungs)
    result = Registration(
        fixed=scans[0],
        moving=scans[1],
        motion=motion,
        fixed_lungs=lungs[0],
        moving_lungs=lungs[1],
        settings=settings,
        checks=checks,
        maps=found or {},
        seed=int(seed),
        seconds=progress.seconds,
    )
    if not maps:
        return replace(result, maps={})
    with progress.stage(0.5, "Mapping"):
        return replace(result, maps={name: result.extra_map(name) for name in maps})


def _read(source: Source, mask: Source | None, role: str, need_hu: bool) -> tuple[Scan, Volume | None]:
    scan = load_scan(source, f"the {role} scan", need_hu=need_hu)
    return scan, None if mask is None else load_labels(mask, f"the {role} mask", scan.grid)
