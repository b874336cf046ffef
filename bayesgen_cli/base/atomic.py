"""Writing files so that all of them appear whole, or none does."""

import glob
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesgen_cli.base.errors import InputError

Stage = Callable[[Path], Path]
"""A function that takes a file's final path, and gives the temporary path at which to write it."""
WriteMore = Callable[[Stage], None]
"""A function that writes a command's extra files, beside its tables."""
_SIGNATURE_SEARCH_BYTES = 4096


def check_writable(targets: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """Refuse, before any work, outputs that cannot be written or that would replace an input."""
    existing = [path for path in inputs if os.path.isfile(path)]
    for target in targets:
        if not target.parent.is_dir():
            raise InputError(f"{target}: the folder {target.parent} does not exist. Create it, or change --out.")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"{target}: the folder {target.parent} is not writable. Change --out.")
        if target.is_dir():
            raise InputError(f"{target}: this is a folder. Change --out.")
        if target.exists() and any(target.samefile(path) for path in existing):
            raise InputError(f"{target}: this output would overwrite an input. Change --out.")


def check_replaceable(target: Path, signature: bytes) -> None:
    """Refuse to replace a file unless it has, near its start, the `signature` of bayesgen's files of that kind."""
    if target.is_file() and target.stat().st_size:
        with target.open("rb") as stream:
            if signature not in stream.read(_SIGNATURE_SEARCH_BYTES):
                raise foreign_file_error(target)


def foreign_file_error(target: Path) -> InputError:
    """Make the error for an output that would replace a file which no run wrote."""
    return InputError(
        f"{target}: this run would overwrite this file, which holds other data. Change --out, or delete the file."
    )


def _temporary_prefix(target: Path) -> str:
    """Give the start of the names of this host's temporary files for `target`."""
    return f".{target.name}.{socket.gethostname()}."


def remove_abandoned(target: Path) -> None:
    """Delete the temporary files for `target` that were left by processes on this host which no longer run."""
    for leftover in target.parent.glob(f"{glob.escape(_temporary_prefix(target))}*.partial"):
        try:
            # The name ends with the writer's process ID. Signal 0 only tests whether that process exists.
            os.kill(int(leftover.name.split(".")[-2]), 0)
        except ProcessLookupError:
            leftover.unlink(missing_ok=True)
        except (PermissionError, ValueError):
            continue


@contextmanager
def staging() -> Iterator[Stage]:
    """Yield `stage(target)`, which gives the temporary path to write. All are renamed together at the end."""
    staged: dict[Path, Path] = {}

    def stage(target: Path) -> Path:
        remove_abandoned(target)
        staged[target] = target.with_name(f"{_temporary_prefix(target)}{os.getpid()}.partial")
        return staged[target]

    try:
        yield stage
        for target, temporary in staged.items():
            temporary.replace(target)
    except OSError as error:
        is_staged_file = error.filename is None or Path(os.fsdecode(error.filename)) in staged.values()
        if not (staged and is_staged_file):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(
            f"{next(reversed(staged))}: cannot write ({cause}). Free some space, or change --out."
        ) from error
    finally:
        for temporary in staged.values():
            with suppress(OSError):
                temporary.unlink()
