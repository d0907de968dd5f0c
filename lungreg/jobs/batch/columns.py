"""The columns that a table of cases may have. They are the inputs that the jobs declare."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from lungreg.jobs.option import Option, Takes
from lungreg.jobs.planning import FunctionalLungJob
from lungreg.jobs.register import PairJob, RegisterJob
from lungreg.jobs.report import ReportJob
from lungreg.jobs.ventilation import VentilationJob

type Roles = tuple[str, str]

REGISTRATION, VENTILATION = ("fixed", "moving"), ("inhale", "exhale")
FOUR_D, LOBES, LANDMARKS, STRUCTURES = "4dct", "lobes", "landmarks", "structures"
_WORDS = {"masks": "mask", "lungs": "mask", "lobe": LOBES, "landmark": LANDMARKS, "points": LANDMARKS}
_WORDS |= {"4d": FOUR_D, "phases": FOUR_D, "tumor": "tumour"}
_FILLERS = {"scan", "ct", "image", "file", "path", "lung"}
_FILES = (Takes.SCAN, Takes.MASK, Takes.SEGMENTS, Takes.STRUCTURES, Takes.DOSE, Takes.TRANSFORM)
_NOT_IN_BATCH = ("plans", "ventilation", "ventilation_ct")
"""A row of results has room for one dose, and describes our own map."""


@dataclass(frozen=True)
class Input:
    """The option that a column fills."""

    option: Option
    registers: bool
    """Whether it goes to the job that registers, and not to the figures that follow."""

    @property
    def is_file(self) -> bool:
        return isinstance(self.option.takes, Takes)


def pair_job(roles: Roles) -> type[RegisterJob] | type[VentilationJob]:
    return RegisterJob if roles == REGISTRATION else VentilationJob


@cache
def optional_inputs(roles: Roles) -> dict[str, Input]:
    """By column. An option with a value for each scan has two, such as `inhale_mask` and `exhale_mask`."""
    shared = {option.name for option in PairJob.options()}
    figures = [option for option in ReportJob.options() if option.takes is Takes.POINTS or option.name == LOBES]
    if roles == VENTILATION:
        figures += [option for option in FunctionalLungJob.options() if option.name not in (*shared, *_NOT_IN_BATCH)]
    found = {}
    for registers, options in ((True, pair_job(roles).options()), (False, figures)):
        for option in options:
            is_names = option.takes is str and option.count == "many" and option.name not in shared
            if option.on_command == "option" and (option.takes in (*_FILES, Takes.POINTS) or is_names):
                for column in columns_of(option, roles):
                    found[column] = Input(option, registers)
    return found


def columns_of(option: Option, roles: Roles) -> list[str]:
    return [f"{role}_{meaning(option.name)}" for role in roles] if option.count == "two" else [option.name]


def meaning(key: str) -> str:
    """What is left of a title's key without its wording: `lung_mask_fixed` and `fixed_masks` mean `fixed_mask`."""
    words = [_WORDS.get(word, word) for word in key.split("_") if word not in _FILLERS]
    return "_".join(sorted(words, key=lambda word: word not in REGISTRATION + VENTILATION))
