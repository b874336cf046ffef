"""The contents of a store in a form that both its file and a model know: a header, and named arrays and tables."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

Save = Callable[[str, np.ndarray | pl.DataFrame], None]
"""Writes one array or table under a name, in which `/` separates folders."""


@dataclass(frozen=True)
class NamedArrays:
    """A store that has been opened. Its arrays and tables are read only when they are asked for."""

    name: str
    """The file, for messages."""
    header: dict[str, Any]
    array: Callable[[str], np.ndarray]
    table: Callable[[str], pl.DataFrame]
