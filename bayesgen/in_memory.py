"""Inputs that a script holds in memory: arrays, data frames, and the objects that the readers return.

A table is saved to a private temporary file and read from there, so that it meets every check that a file would.
Genotypes and the readers' own objects are passed on as they are. Samples are joined by ID wherever both sides have
IDs. Only an input that has none follows the rows of genotypes that are themselves in memory.
"""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesgen.messages import python_messages
from bayesgen.options import Loaded, Options
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.io.id_columns import IID_NAMES
from bayesgen_cli.io.table_layout import plain_name

_COLUMN_OF_SAMPLES = {"pheno": "trait", "covar": "covariate", "folds": "fold"}
"""The inputs that have a row for each sample, with what to call a column that has no name."""
_LOADED_TYPES = {
    "geno": "Genotypes",
    "model_geno": "Genotypes",
    "target": "Genotypes",
    "cohort": "LDPanel",
    "ld": "LDPanel",
    "ld2": "LDPanel",
    "methylation": "Methylation",
}
"""By option, the type of object from a reader that it takes as it is."""


def _is_pandas(value: Any) -> bool:
    """Tell whether `value` is a pandas series or frame, without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series | sys.modules["pandas"].DataFrame)


def _has_row_labels(value: Any) -> bool:
    """Tell whether a pandas index names its rows. One of unnamed whole numbers is taken to count them."""
    return _is_pandas(value) and (any(value.index.names) or value.index.dtype.kind not in "iu")


def _as_frame(value: Any, column: str) -> pl.DataFrame:
    """Turn an array, a series or a frame into a polars frame. A pandas index that names rows becomes a column."""
    if isinstance(value, Result):
        return next(iter(value.tables.values()))
    if isinstance(value, SumStats):
        from bayesgen_cli.models.sumstats import sumstats_table

        return sumstats_table(value)
    if _is_pandas(value):
        frame = value.to_frame(column if value.name is None else value.name) if value.ndim == 1 else value
        if _has_row_labels(frame):
            frame = frame.reset_index(names=[name or "IID" for name in frame.index.names], allow_duplicates=True)
        # Text needs no Arrow library, and the reader parses each column anyway.
        return pl.read_csv(frame.to_csv(index=False).encode(), infer_schema=False)
    if isinstance(value, pl.LazyFrame | pl.DataFrame):
        return value.lazy().collect()
    if isinstance(value, pl.Series):
        return value.to_frame(value.name or column)
    if isinstance(value, Mapping):
        return pl.DataFrame(dict(value), strict=False)
    if (array := np.asarray(value)).ndim not in (1, 2):
        raise SettingError(f"a {type(value).__name__} cannot be read as a table. Give a path, an array or a frame.")
    columns = array.reshape(len(array), -1).T
    labels = [column] if array.ndim == 1 else [f"{column}{k}" for k in range(1, len(columns) + 1)]
    return pl.DataFrame({label: values.tolist() for label, values in zip(labels, columns, strict=True)}, strict=False)


def _id_column(frame: pl.DataFrame, named: str | None) -> str | None:
    """Find the column of sample IDs: the one `named`, or else one with a usual name."""
    by_name = {plain_name(name): name for name in frame.columns}
    return next((by_name[name] for name in map(plain_name, [named] if named else IID_NAMES) if name in by_name), None)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_list_of_inputs(value: Any) -> bool:
    """Tell a list of files or tables from a list that is itself the data, such as a trait's values."""
    return isinstance(value, list | tuple) and not any(
        isinstance(item, int | float | np.number | list | tuple | None) for item in value
    )


@dataclass
class SavedInputs:
    """A call's keywords, with a name in the place of each input that was in memory."""

    _stack: ExitStack
    keywords: dict[str, Any]
    labels: dict[str, str] = field(default_factory=dict)
    """What messages should call each such input, by the name that stands for it."""
    genotypes: Genotypes | None = None
    """The genotypes in memory, whose rows an input without IDs follows."""
    _unlabelled: bool = False
    """Those genotypes came with no sample IDs of their own."""
    _row_numbers: np.ndarray | None = None
    """The pandas index of those genotypes, if it is of unnamed whole numbers."""
    _folder: Path | None = None

    def _check_row_order(self, keyword: str, value: Any) -> None:
        """Refuse to join a pandas input by row if its index shows that it was sorted or filtered by itself."""
        if not _is_pandas(value) or _has_row_labels(value):
            return
        if not np.array_equal(value.index, np.arange(len(value)) if self._row_numbers is None else self._row_numbers):
            raise InputError(
                f"--{keyword} has an index of whole numbers that are not the row numbers of --geno, so its rows may be "
                "in another order. Name the index to join by it as IDs, as with rename_axis('IID'), or reset it to "
                "join by row."
            )

    def stand_in(self, keyword: str, value: Any, number: int = 0) -> Any:
        """Give the name that stands for one input, after saving it to a temporary file if it is a table in memory.

        `number` counts from 1 the inputs of an option that has several, and is otherwise 0.
        """
        if _is_path(value):
            return value
        label = f"{keyword}[{number - 1}]" if number else keyword
        if type(value).__name__ == _LOADED_TYPES.get(keyword) or (keyword == "model" and callable(value)):
            name = Loaded(f"{label} (a {type(value).__name__} object)", value)
            self.labels[name] = label
            return name
        if self._folder is None:
            self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bayesgen-")))
        path = self._folder / f"{keyword}{number or ''}.tsv"
        if keyword in ("ld", "ld2"):
            path = path.with_suffix(".npy")
            np.save(path, np.asarray(value, float))
        else:
            frame = self._labelled(keyword, value, number)
            frame = frame.with_columns(pl.selectors.boolean().cast(pl.Int8), pl.selectors.float().fill_nan(None))
            frame.write_csv(path, separator="\t", null_value="NA")
        self.labels[str(path)] = label
        return str(path)

    def _labelled(self, keyword: str, value: Any, number: int) -> pl.DataFrame:
        """Make an input a frame, and give it the genotypes' sample IDs if it has a row for each and no IDs."""
        name = _COLUMN_OF_SAMPLES.get(keyword, keyword) + (f"{number}_" if number else "")
        frame = _as_frame(value, name)
        if keyword in ("keep", "remove", "extract", "exclude") and frame.columns == [name]:
            return frame.rename({name: "IID" if keyword in ("keep", "remove") else "variant"})
        if keyword not in (*_COLUMN_OF_SAMPLES, "kinship") or _has_row_labels(value):
            return frame
        # A frame's IDs may be under any heading, and the reader finds them by their values.
        is_frame = isinstance(value, Mapping | Result | pl.LazyFrame) or hasattr(value, "columns")
        if is_frame and (_id_column(frame, self.keywords.get("id")) or not self._unlabelled):
            return frame
        if self.genotypes is None:
            raise SettingError(
                f"--{keyword} has no sample IDs, and can follow the rows only of genotypes that are in memory. "
                "Give a frame with a column IID."
            )
        iids = self.genotypes.samples["iid"]
        if frame.height != iids.len():
            raise InputError(
                f"--{keyword} has {frame.height:,} rows and no sample IDs, and --geno has {iids.len():,} samples. "
                "Give a row for each sample, or label both with IDs."
            )
        self._check_row_order(keyword, value)
        if keyword == "kinship" and frame.width == iids.len():
            frame.columns = iids.to_list()
        return iids.alias("IID").to_frame().hstack(frame)

    def read_genotypes(self, value: Any) -> Genotypes:
        """Make genotypes of an array or a frame. If they have no sample IDs, they take those of the phenotypes."""
        samples: Any = value.index if _has_row_labels(value) else None
        if isinstance(value, pl.DataFrame) and value.dtypes[:1] == [pl.String]:
            samples, value = value[:, 0], value[:, 1:]
        elif _is_pandas(value) and samples is None and value.dtypes.iloc[0].kind == "O":
            samples, value = value.iloc[:, 0], value.iloc[:, 1:]
        if _is_pandas(value) and not _has_row_labels(value):
            self._row_numbers = value.index.to_numpy()
        self._unlabelled = samples is None
        pheno = self.keywords.get("pheno")
        if self._unlabelled and _is_path(pheno):
            raise SettingError(
                "--geno has no sample IDs to join the file in --pheno by. Label it with Genotypes.from_array."
            )
        if self._unlabelled and pheno is not None:
            frame = _as_frame(pheno, "trait")
            if frame.height != len(value):
                raise InputError(
                    f"--pheno has {frame.height:,} rows, and --geno has {len(value):,} rows and no sample IDs. "
                    "Give genotypes as samples by markers, or label them with Genotypes.from_array."
                )
            self._check_row_order("pheno", pheno)
            column = frame.columns[0] if _has_row_labels(pheno) else _id_column(frame, self.keywords.get("id"))
            if column is not None:
                log.info("The genotypes have no sample IDs, so their rows are taken to be those of the phenotypes.")
                samples = frame[column]
        return Genotypes.from_array(value, samples, getattr(value, "columns", None))


@contextmanager
def as_files(keywords: Mapping[str, Any], options: type[Options]) -> Iterator[SavedInputs]:
    """Replace each input that is in memory by a name, which holds until the block ends."""
    with ExitStack() as stack:
        saved = SavedInputs(stack, dict(keywords))
        with python_messages(options, {}):
            geno = keywords.get("geno")
            if not (geno is None or _is_path(geno) or _is_list_of_inputs(geno)):
                saved.genotypes = geno if isinstance(geno, Genotypes) else saved.read_genotypes(geno)
                saved.keywords["geno"] = saved.genotypes
            for keyword, value in saved.keywords.items():
                if not options.declared()[keyword].reads_files or (keyword == "reads" and isinstance(value, Mapping)):
                    continue
                if options.declared()[keyword].n_values > 1:
                    value = options.declared()[keyword].flattened(value if isinstance(value, list | tuple) else [value])
                if _is_list_of_inputs(value) and options.declared()[keyword].repeatable:
                    numbers = range(1, len(value) + 1) if len(value) > 1 else [0]
                    saved.keywords[keyword] = [
                        saved.stand_in(keyword, *item) for item in zip(value, numbers, strict=False)
                    ]
                else:
                    saved.keywords[keyword] = saved.stand_in(keyword, value)
        yield saved
