"""Numba decorators for hot loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial loop that releases the GIL. Threads belong to the runner, never to a kernel."""
    return _compile_function(function, error_model="numpy")


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small helper into each kernel that calls it."""
    return _compile_function(function, error_model="numpy", inline="always")


def helper_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, and that allocates no array.

    It has no Python wrapper and no reference counting, which take most of the compilation time of a small kernel.
    """
    return cast(Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function))


def reordering_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel whose sums may be vectorised. Rounding depends on array shapes, so do not use it on tiles."""
    return _compile_function(function, fastmath={"reassoc", "contract"})


def _compile_function[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # No kernel is called through a C function pointer, so that wrapper would only add compile time.
    options["no_cfunc_wrapper"] = True
    dispatcher = numba.njit(nogil=True, **options)(function)
    # Raised when none of NUMBA_CACHE_DIR, the package and the home directory is writable. Each process then compiles.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def allocate_aligned_zeros(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate zeros aligned to a cache line. A vector load that spans two lines runs at half the speed."""
    size = rows * columns * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(rows, columns)
