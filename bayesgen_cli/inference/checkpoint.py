"""The checkpoint file, from which an interrupted run resumes."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from bayesgen_cli.base import stopping
from bayesgen_cli.base.atomic import remove_abandoned, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.inference.sampling import CHECKPOINT_SECONDS
from bayesgen_cli.inference.state import State

_FORMAT = ("bayesgen checkpoint", 1, "Delete it to start again.")


def fingerprint(parts: Iterable[Any]) -> str:
    """Hash a sequence of values: arrays by their bytes, and anything else by its `repr`."""
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()


def chosen_fields(settings: Any) -> dict[str, Any]:
    """Give a dataclass's fields that are not at their defaults.

    A later release can then add fields without changing any fingerprint.
    """
    values = {field.name: (getattr(settings, field.name), field.default) for field in fields(settings)}
    return {name: value for name, (value, default) in sorted(values.items()) if value != default}


def _digest(units: Mapping[str, State]) -> str:
    """Hash a checkpoint's contents, since HDF5 does not notice changed bytes in a dataset."""
    entries = sorted((f"{unit}/{name}", value) for unit, state in units.items() for name, value in state.items())
    return fingerprint(
        part for name, value in entries for part in (name, value if isinstance(value, str) else np.asarray(value))
    )


class Checkpoint:
    """The states of a run's *units* of work, such as the folds of a cross-validation.

    With no path it keeps nothing. The file stays until `discard`, so call that once the results are safe.
    """

    def __init__(
        self,
        path: Path | None = None,
        resume: bool = False,
        seconds: float = CHECKPOINT_SECONDS,
        origin: Callable[[], object] = lambda: None,
    ) -> None:
        """Set up a checkpoint that is written to `path` at intervals of `seconds`.

        `origin` gives the files and options that the data came from, or None if they are not known.
        """
        self.path, self.resume, self.seconds, self._origin = path, resume, seconds, origin
        self._units: dict[str, State] = {}
        self._identify: Callable[[], Mapping[str, str]] = dict
        self._due = time.monotonic() + seconds

    @cached_property
    def _identity(self) -> dict[str, str]:
        """Give the fingerprints that a checkpoint must match in order to be resumed."""
        origin = self._origin()
        return dict(self._identify()) | ({} if origin is None else {"origin": fingerprint([origin])})

    def refuse_to_overwrite(self) -> None:
        """Stop a fresh run that would overwrite an unfinished run's checkpoint."""
        if self.path is not None and self.path.exists() and not self.resume:
            raise InputError(
                f"{self.path}: an unfinished run left this checkpoint. Add --resume, or delete it to start again."
            )

    def begin(self, identify: Callable[[], Mapping[str, str]]) -> None:
        """Tie the checkpoint to a run by named digests, and when resuming, read it and check that they agree."""
        self._identify = identify
        if self.path is None or not self.path.exists():
            return
        self.refuse_to_overwrite()
        from bayesgen_cli.base.hdf5 import Format

        with Format(*_FORMAT).open(self.path) as file:
            stored = dict(file["identity"].attrs)
            for unit, group in file["units"].items():
                self._units[unit] = {
                    name: data.asstr()[()] if data.dtype.kind == "O" else data[...] for name, data in group.items()
                }
            if file.attrs["digest"] != _digest(self._units):
                raise InputError(f"{self.path}: the checkpoint is damaged. {_FORMAT[2]}")
        changed = [name for name, digest in self._identity.items() if stored.get(name) != digest]
        # The data's digest covers computed numbers, which another kind of CPU rounds differently. So it is enough
        # that either the data or their origin is unchanged.
        excused = "data" if "origin" in self._identity and "origin" not in changed else "origin"
        changed = [name for name in changed if name != excused]
        if changed:
            raise InputError(
                f"{self.path}: this run differs from the one that wrote the checkpoint in its {' and '.join(changed)}. "
                "Repeat that run's command, or delete the checkpoint to start again."
            )

    def take(self, unit: str) -> State | None:
        """Remove and give the saved state of a unit that is being resumed, or None if it has none."""
        return self._units.pop(unit, None)

    def finished(self, unit: str, work: Callable[[], State]) -> State:
        """Give a unit's outcome, which is worked out only if it was not saved."""
        if unit not in self._units:
            self._units[unit] = work()
            self.offer()
        return self._units[unit]

    def offer(self, unit: str = "", state: Callable[[], State] | None = None) -> None:
        """Write the file if it is time to, with the state of the unit under way. After a signal, write and exit."""
        if self.path is None or (time.monotonic() < self._due and not stopping.requested):
            return
        from bayesgen_cli.base.hdf5 import Format

        identity, began = self._identity, time.monotonic()
        units = self._units | ({unit: state()} if state else {})
        with staging() as stage, Format(*_FORMAT).create(stage(self.path)) as file:
            file.attrs["digest"] = _digest(units)
            file.create_group("identity").attrs.update(identity)
            groups = file.create_group("units")
            for name, values in units.items():
                groups.create_group(name).update(values)
        if stopping.requested:
            how = "by running the same command" if self.resume else "with --resume"
            log.warning(f"Stopped by a signal, and saved {self.path}. Go on {how}.")
            sys.exit(stopping.STOPPED)
        # Saving takes at most a fiftieth of the time, unless every chance to save was asked for.
        now = time.monotonic()
        self._due = now + (self.seconds and max(self.seconds, 50 * (now - began)))

    def guarding(self) -> AbstractContextManager[None]:
        """Make a signal to stop wait for the next call of `offer`, in a loop that calls it often."""
        return stopping.postponed() if self.path else nullcontext()

    def discard(self) -> None:
        """Delete the checkpoint, and any temporary files that a killed run left beside it."""
        if self.path is not None:
            self.path.unlink(missing_ok=True)
            remove_abandoned(self.path)
