"""Which segments are the lungs, or the tumour, by the names that planners and segmenting programs give them."""

from __future__ import annotations

import re

from lungreg.geometry.segmentation import Segmentation

# Once case and punctuation are gone.
_BOTH = r"lungs|(both|total|whole|bilateral)lungs?|lungs?(both|total|whole|bilateral)"
_RIGHT = r"(r|rt|right)lung|lung(r|rt|right)"
_LEFT = r"(l|lt|left)lung|lung(l|lt|left)"
_SIDE, _LEVEL = "(r|rt|right|l|lt|left)", "(upper|middle|lower|superior|inferior)"
_LOBE = rf"(lungs?)?({_SIDE}(lung)?{_LEVEL}lobe(of)?(lung)?|{_LEVEL}lobe(of)?(lung)?{_SIDE}(lung)?|r[uml]l|l[ul]l)"


def lung_names(segmentation: Segmentation) -> list[str]:
    """The drawn segments that make up both lungs: one for both, else right and left, else five lobes; or none."""
    both, right, left, lobes = (_matching(segmentation, form) for form in (_BOTH, _RIGHT, _LEFT, _LOBE))
    return both[:1] or (right[:1] + left[:1] if right and left else []) or (lobes if len(lobes) == 5 else [])


def partial_lung_names(segmentation: Segmentation) -> list[str]:
    """The drawn segments that are named as a lung or a lobe, whether or not they make up both lungs."""
    return _matching(segmentation, rf"lung\d*|{_RIGHT}|{_LEFT}|{_LOBE}")


def tumour_names(segmentation: Segmentation) -> list[str]:
    """The drawn segments that could be the gross tumour volume."""
    return _matching(segmentation, "i?gtv.*")


def _matching(segmentation: Segmentation, form: str) -> list[str]:
    return [name for name in segmentation.drawn if re.fullmatch(form, re.sub(r"[\W_]", "", name.casefold()))]
