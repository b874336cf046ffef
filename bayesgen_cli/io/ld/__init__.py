"""Reading and writing LD panels: this package's store, and those that other programs publish."""

import os
from collections.abc import Sequence
from pathlib import Path

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_join import join_panels
from bayesgen_cli.io.ld.store import plan_write_ld, read_store, write_ld
from bayesgen_cli.io.patterns import matching_files

__all__ = ["plan_write_ld", "read_ld", "write_ld"]


def _store(name: str, pattern: str) -> Path:
    """Return the path of a store, or stop if there is no such file. `pattern` is what the user gave."""
    if os.path.isdir(name):
        raise InputError(f"{name}: this is a folder, not an LD store. `bayesgen import` a published panel first.")
    if not os.path.isfile(name):
        cure = "Check the path." if name == pattern else f"It is part of {pattern!r}: build it with `bayesgen ld`."
        raise InputError(f"{name}: no such LD store. {cure}")
    return Path(name)


def read_ld(patterns: str | Path | Sequence[str | Path]) -> LDPanel:
    """Read one LD store, or one for each chromosome, as one panel. A name may be a pattern such as `ld{1..22}.h5`."""
    patterns = [patterns] if isinstance(patterns, str | Path) else patterns
    stores = [_store(name, pattern) for pattern in map(str, patterns) for name in matching_files(pattern)]
    return join_panels([read_store(path) for path in stores])
