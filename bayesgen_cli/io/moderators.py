"""A table of what is known of each study, for a meta-regression."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.design import Design, build_design
from bayesgen_cli.io import codings
from bayesgen_cli.io.table import read_table


def read_moderators(path: str | Path, names: Sequence[str], files: Sequence[str]) -> Design:
    """Read the studies' moderators as a design, with a row for each of `names` in order.

    The table's first column holds a study's name, or that of its file in `files`.
    """
    study_numbers = {name: number for number, file in enumerate(files) for name in (Path(file).name, file)}
    study_numbers |= {name: number for number, name in enumerate(names)}
    table = read_table(path, ["study", "file", "cohort"], study_numbers)
    key = table.find("study", "file", "cohort") or table.columns[0]
    numbers = table.cells[key].replace_strict(study_numbers, default=None)
    table.refuse(key, numbers.is_not_null() & ~numbers.is_first_distinct(), "repeats a study. Give each one row.")
    if absent := [name for number, name in enumerate(names) if number not in numbers]:
        raise InputError(
            f"{table.source}: no row is of {examples(absent)}; column {key!r} has {examples(table.cells[key])}. "
            "Name each study as its file is named."
        )
    table = table.take(numbers.arg_sort(nulls_last=True).head(len(names)))
    columns = [
        codings.complete_covariate(table, name)
        for name in table.columns
        if name not in {key, *table.placeholder_columns}
    ]
    for column in columns:
        if column.n_unique() == 1:
            raise InputError(f"{table.source}: {column.name!r} is the same in all studies. Remove the column.")
    design = build_design(columns, np.ones(len(names), bool), table.source)
    scaled = design.matrix / np.linalg.norm(design.matrix, axis=0)
    if not columns or len(design.names) >= len(names) or np.linalg.matrix_rank(scaled, 1e-5) < len(design.names):
        raise InputError(
            f"{table.source}: {len(names)} studies can take 1 to {len(names) - 2} columns of moderators, none "
            f"determined by the others, and there are {len(design.names) - 1}. Change the columns."
        )
    return design
