"""The one way that kernels are compiled and cached.

A *kernel* is a function that numba compiles, and a *family* is one folder of them, such as `ld`.

On the numba releases in `TESTED_NUMBA`, private parts of numba make the cache quick to load and safe for jobs that
compile at once. All such use is in `_private_compiler`. Any other release gets only numba's public behaviour, which
gives the same results and starts more slowly.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba

Function = TypeVar("Function", bound=Callable[..., Any])

TESTED_NUMBA = ("0.68",)
"""Add a release only once the tests pass with it listed here."""
_MAX_PUBLIC_CACHES = 8
"""With an untested numba, so many jobs at once can each have a cache of a kernel family. Any more compile afresh."""

_PACKAGE = Path(__file__).parent
# These are LLVM's fast-math flags. They let sums be reordered and so vectorise; NaN and infinity keep their meaning.
_REORDER = {"reassoc", "contract", "nsz", "arcp"}
# LLVM lists few of an ARM host's features; the rest follow from its name.
_ARM_WITH_DOT_PRODUCTS = ("neoverse-", "ampere1", "apple-m", "cortex-a76", "cortex-a78", "cortex-x")


@functools.cache
def cpu_features() -> frozenset[str]:
    """Give LLVM's names for the instruction sets that numba compiles for."""
    flags = _host_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    enabled = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    return frozenset(enabled | ({"neon", "dotprod"} if _cpu_name().startswith(_ARM_WITH_DOT_PRODUCTS) else set()))


def _host_features() -> str:
    """Give this CPU's features as "+avx2,-sve,...", without AVX where numba is set not to use it."""
    try:
        flags: str = llvmlite.binding.get_host_cpu_features().flatten()
    except RuntimeError:
        return ""
    return flags if numba.config.ENABLE_AVX else flags.replace("+avx", "-avx")


def _cpu_name() -> str:
    """Name the CPU for which numba compiles."""
    return numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()


@functools.cache
def _cache_root() -> Path:
    """Give the first writable folder of: `$BAYESGEN_CACHE`, the user's cache, and a private temporary one."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "bayesgen"
    private = Path(tempfile.gettempdir()) / f"bayesgen-{os.getuid()}"
    for folder in (Path(os.environ.get("BAYESGEN_CACHE") or user_cache), private):
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        # Cached code is executed, so a folder that someone else put in a shared place is not used.
        owned_by_another = folder is private and folder.lstat().st_uid != os.getuid()
        if os.access(folder, os.W_OK) and not owned_by_another:
            return folder
    return Path(tempfile.mkdtemp(prefix="bayesgen-"))


@functools.cache
def _cache_folder(family: Path) -> str:
    """Name a kernel family's cache after the CPU and all the sources that its kernels can call.

    numba itself notices edits to a kernel's own file only.
    """
    digest = hashlib.sha256(repr((numba.__version__, _cpu_name(), sorted(cpu_features()))).encode())
    for source in sorted({*_PACKAGE.glob("*.py"), *family.glob("*.py")}):
        digest.update(source.read_bytes())
    return str(_cache_root() / f"{family.name}-{digest.hexdigest()[:16]}")


@contextlib.contextmanager
def _caching_in(folder: str) -> Iterator[None]:
    """Point numba's cache at `folder` while a kernel is defined, leaving the user's own functions where they were."""
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, folder
    try:
        yield
    finally:
        numba.config.CACHE_DIR = previous


@functools.cache
def _private_compiler() -> Callable[..., Any] | None:
    """Give a function like `_compile_publicly` that uses numba's internals, or None on an untested release."""
    if ".".join(numba.__version__.split(".")[:2]) not in TESTED_NUMBA:
        return None
    from numba.core.caching import FunctionCache, IndexDataCacheFile
    from numba.core.runtime import rtsys

    class FilePerSignature(IndexDataCacheFile):
        """A store of compiled code that names each file after its signature, which is the types of the arguments.

        numba numbers a kernel's files in an index, so jobs that compile at once can give two signatures one number.
        These files need no date either, as their folder is named after the sources.
        """

        def _name(self, key: Any) -> str:
            return f"{self._index_name.removesuffix('nbi')}{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

        def save(self, key: Any, data: Any) -> None:
            """Write the compiled code for the signature `key`, if the disk allows."""
            with contextlib.suppress(OSError):  # A full quota is no reason to stop.
                self._save_data(self._name(key), data)

        def load(self, key: Any) -> Any:
            """Read the compiled code for the signature `key`, or give None if its file is absent or damaged."""
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                return self._load_data(self._name(key))

    class QuickCache(FunctionCache):
        """A cache that loads a kernel without importing the compiler.

        Before it loads one, numba imports all that compiling could need, scipy.linalg included. That is most of its
        start-up, and compiled code needs only the runtime. On a miss, the compiler loads the rest.
        """

        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            self._cache_file = FilePerSignature(self._cache_path, self._impl.filename_base, None)

        def load_overload(self, sig: Any, target_context: Any) -> Any:
            """Start numba's runtime alone, and load the kernel that was compiled for the signature `sig`."""
            rtsys.initialize(target_context)
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)

    def compile_privately(function: Callable[..., Any], folder: str, borrowing: bool, **options: Any) -> Any:
        """Define a kernel with a `QuickCache` in `folder`. If `borrowing`, it counts no references to its arrays."""
        if borrowing:
            options["_nrt"] = False
        kernel = numba.njit(no_cfunc_wrapper=True, **options)(function)
        with _caching_in(folder):
            kernel._cache = QuickCache(function)
        return kernel

    return compile_privately


@functools.cache
def _exclusive_folder(folder: str) -> str | None:
    """Lock a numbered subfolder until this process ends, or give None if all are taken or locks do not work here.

    numba's own cache can load the wrong machine code after two jobs have written to it at once.
    """
    with contextlib.suppress(OSError):
        os.makedirs(folder, exist_ok=True)
        for number in range(_MAX_PUBLIC_CACHES):
            lock = os.open(f"{folder}/{number}.lock", os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                os.close(lock)
            else:
                return f"{folder}/{number}"
    return None


def _compile_publicly(function: Callable[..., Any], folder: str, **options: Any) -> Any:
    """Define a kernel with numba's own cache under `folder`, or with none if that cannot be made safe."""
    if locked_folder := _exclusive_folder(folder):
        with _caching_in(locked_folder), contextlib.suppress(RuntimeError, AttributeError):
            kernel = numba.njit(cache=True, **options)(function)
            # In any other folder, numba would miss edits to the kernels that this one calls.
            if Path(kernel.stats.cache_path).is_relative_to(locked_folder):
                return kernel
    return numba.njit(**options)(function)


def _compile(function: Function, borrowing: bool = False, **options: Any) -> Function:
    """Compile a kernel that releases the GIL and is cached on disk, through numba's private API if that is usable."""
    folder = _cache_folder(Path(function.__code__.co_filename).parent)
    options |= {"nogil": True, "error_model": "numpy"}
    if compile_privately := _private_compiler():
        return cast(Function, compile_privately(function, folder, borrowing, **options))
    return cast(Function, _compile_publicly(function, folder, **options))


def jit(function: Function) -> Function:
    """Compile on first call. The kernel releases the GIL and divides by zero as numpy does."""
    return _compile(function)


def jit_reordered(function: Function) -> Function:
    """Compile as `jit` does, but let floating-point sums be reordered so that they vectorise.

    Square with `np.square`, here and below. numba compiles `**` once per process, with its first caller's flags, so the
    last bit of a result would depend on which kernel was compiled first.
    """
    return _compile(function, fastmath=_REORDER)


def jit_inline(function: Function) -> Function:
    """Compile a helper for vectorised loops, whose body goes into each caller."""
    return _compile(function, forceinline=True, fastmath={"contract"})


def jit_borrowing(function: Function) -> Function:
    """Compile as `jit_reordered` does, for a kernel that only borrows its caller's arrays, and allocates none.

    On a tested numba it does no reference counting, whose atomic updates would make threads wait for each other.
    """
    return _compile(function, borrowing=True, fastmath=_REORDER)


def jit_borrowing_inline(function: Function) -> Function:
    """Compile as `jit_borrowing` does, for a helper whose body goes into each caller.

    A helper that is not inlined exists twice: as it was compiled, and optimised again within its caller. A process
    that has just compiled them runs the first, and one that loads the caller from the cache runs the second. Use this
    where the two would order their sums differently, and so differ in the last bit.
    """
    return _compile(function, borrowing=True, forceinline=True, fastmath=_REORDER)
