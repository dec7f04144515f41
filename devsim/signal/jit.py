"""The one way that per-sample loops are compiled."""

import tempfile
from collections.abc import Callable
from functools import cache
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numba.extending
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Nothing that lets the compiler change a rounding. With "contract", it is free to fuse different
# products in each compilation, and two processes on one machine can then write different bytes.
_FAST_MATH = {"nnan", "ninf", "nsz"}


def compiled(function: Function) -> Function:
    """Compile with numba: cached on disk, with the GIL released. Inputs must be finite."""
    kernel = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    kernel._cache = with_numba_cache(lambda: _MachineCodeCache(function))
    return cast(Function, kernel)


class _MachineCodeCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, without its import of the whole compiler and of SciPy before each load.

    That takes a quarter of a second. Code that is compiled already needs only the runtime, as long
    as it calls no BLAS.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, context)
        except (EOFError, UnpicklingError):  # cut short, as by a power loss: compile again
            self.flush()
            return None


def with_numba_cache(define: Callable[[], Result]) -> Result:
    """Call what defines cached numba functions, or imports a module that does.

    numba raises if it can write neither beside the code nor in the home folder, as in many
    containers. It then gets a private folder, which lasts as long as the process.
    """
    try:
        return define()
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
    numba.config.CACHE_DIR = _temporary_cache().name
    return define()


@cache
def _temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="devsim-numba-", ignore_cleanup_errors=True)


def _fma(context: Any, a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    double = numba.float64
    return double(double, double, double), lambda _, builder, __, values: builder.fma(*values)


# a * b + c with one rounding, for compiled code. It is as fast as one of the two alone.
multiply_add: Callable[[float, float, float], float] = numba.extending.intrinsic(_fma)
