"""The one way that per-sample loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# No reassociation: results must not depend on how the compiler splits a loop.
_FAST_MATH = {"contract", "nnan", "ninf", "nsz"}


def compiled(function: Function) -> Function:
    """Compile with numba: cached on disk, with the GIL released. Inputs must be finite."""
    jit = numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    return cast(Function, jit(function))
