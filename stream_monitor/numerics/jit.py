"""Decorators that compile the inner loops with numba, and the cache of their machine code.

A compiled function may not allocate: its caller passes every array. numba can then omit reference
counting, which costs more than the arithmetic of these loops.

This module uses private names of numba. `tests/numerics/test_jit.py` fails if one is removed.
"""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_IMPORT_PATTERN = re.compile(rb"^from (stream_monitor[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on its first call, and cache it on disk."""
    dispatcher: Any = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def jit_subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into the kernels that call it. A call from Python is interpreted."""
    return cast(Function, register_jitable(**_SUBROUTINE_OPTIONS)(function))


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_subroutine`, for a function whose call would cost more than its body."""
    return cast(Function, register_jitable(**INLINE_OPTIONS)(function))


class _SubroutineLibrary(JITCodeLibrary):
    """LLVM IR that is only linked into kernels, and is optimised and assembled as part of them.

    By default numba optimises and assembles each function, and then again in each of its callers.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """There is no machine code to attach a Python environment to."""


class _SubroutineCompiler(Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any) -> None:
        library = _SubroutineLibrary(target_context.codegen(), "subroutine")
        super().__init__(typing_context, target_context, library, *arguments)


_SUBROUTINE_OPTIONS: dict[str, Any] = _OPTIONS | {"pipeline_class": _SubroutineCompiler}
INLINE_OPTIONS: Any = _SUBROUTINE_OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


@cache
def _read_module(name: str) -> bytes:
    path = Path(__file__).parents[2].joinpath(*name.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@cache
def _hash_sources(module_name: str) -> bytes:
    """Hash a module and all that it imports from this package, directly or not."""
    sources, pending = {}, [module_name]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _read_module(name)
            for module, members in _IMPORT_PATTERN.findall(sources[name]):
                submodules = (module + b"." + member for member in re.findall(rb"\w+", members))
                pending += map(bytes.decode, (module, *submodules))
    return hashlib.sha256(b"".join(sources.values())).digest()


def _derive_cache_class(base_locator: Any) -> Any:
    """numba's cache for one kind of directory, with two changes.

    It accepts a read-only directory, and a change of any imported module invalidates it. numba
    checks only the kernel's own file, and would keep an outdated subroutine.
    """

    class Locator(base_locator):
        @classmethod
        def from_function(cls, function: Any, path: str) -> Any:
            locator = cls(function, path)
            locator.module_name = function.__module__
            return locator

        def get_source_stamp(self) -> bytes:
            return super().get_source_stamp() + _hash_sources(self.module_name)

    class Serializer(caching.CompileResultCacheImpl):
        _locator_classes = [Locator]  # noqa: RUF012

    class DirectoryCache(caching.FunctionCache):
        _impl_class = Serializer

    return DirectoryCache


def _create_cache_classes() -> list[Any]:
    locators: list[Any] = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    if os.environ.get("NUMBA_CACHE_DIR"):
        locators = [caching.UserProvidedCacheLocator, caching.UserWideCacheLocator]
    return [_derive_cache_class(locator) for locator in locators]


_CACHE_CLASSES = _create_cache_classes()


class _KernelCache(caching.NullCache):
    """Loads from the first directory that has the kernel, and saves to the first writable one.

    The directories are NUMBA_CACHE_DIR or else the package's `__pycache__`, then the user's cache.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._caches = [cache_class(function) for cache_class in _CACHE_CLASSES]

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        for directory_cache in self._caches:
            with suppress(OSError):
                if compiled := directory_cache.load_overload(signature, target_context):
                    return compiled
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for directory_cache in self._caches:
            with suppress(OSError):
                directory_cache.save_overload(signature, compiled)
                return
