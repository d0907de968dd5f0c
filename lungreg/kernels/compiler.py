"""The two decorators through which all numba code is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from lungreg.kernels.cache import KernelCache

# No "nnan" and no "ninf": min-sum pads its tables with infinity.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, into their code."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
