"""The columns of a table of samples: which is the trait, and which are its covariates and weights.

A sheet is a sample sheet: a `SampleTable`, which has a row for each sample and is matched to the samples of the data.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.methylation import Methylation
from bayesgen_cli.data.samples import SampleMatch
from bayesgen_cli.io import codings
from bayesgen_cli.io.id_tables import SampleTable
from bayesgen_cli.io.table import Table
from bayesgen_kernels.arrays import Floats

COLUMNS_SHOWN = 40
_MAX_RELATIVE_WEIGHT = 10_000
"""The largest record weight, as a multiple of the median. The samplers' precision is tested up to this."""


def sheet_of_fam(genotypes: Genotypes) -> SampleTable:
    """Present the phenotypes that came with the genotypes as a table. A `.fam` for GEMMA may hold several."""
    cells = genotypes.samples.drop("fid", "iid", "sex")
    table = Table(genotypes.name, cells, genotypes.samples["iid"], frozenset(), " ", line_word="sample")
    if all(codings.labels(table, column, None).fill_null("0").eq("0").all() for column in cells.columns):
        raise InputError(f"{genotypes.name}: the genotypes carry no phenotype. Give a table of traits with --pheno.")
    return SampleTable(table, cells.columns, SampleMatch(np.arange(cells.height), pl.Series(dtype=pl.String)))


def fam_column(name: str | None) -> str:
    """Name a phenotype of a `.fam`. They are numbered from 1, as by GEMMA's `-n`, and the first is the default."""
    if name is None or name == "1":
        return "phenotype"
    return f"phenotype{name}" if name.isdecimal() else name


def sheet_of_phenotypes(methylation: Methylation) -> SampleTable:
    """Present the sample characteristics that came with methylation values as a table."""
    cells = methylation.phenotypes
    if not cells.width:
        raise InputError(f"{methylation.name}: the values carry no phenotype. Give a table of traits with --pheno.")
    table = Table(methylation.name, cells, methylation.iids, frozenset(), "\t", line_word="sample")
    return SampleTable(table, cells.columns, SampleMatch(np.arange(cells.height), pl.Series(dtype=pl.String)))


def sheet_with(sheets: Sequence[SampleTable], name: str, option: str) -> tuple[SampleTable, str]:
    """Find the first of several tables that has a column of values, and that column."""
    for sheet in sheets:
        if (column := sheet.table.find(name)) in sheet.columns:
            return sheet, str(column)
    sources = " and ".join(dict.fromkeys(sheet.table.source for sheet in sheets))
    columns = dict.fromkeys(column for sheet in sheets for column in sheet.columns)
    raise InputError(
        f"{sources}: there is no column of values called {name!r}. "
        f"Give {option} one of {examples(columns, COLUMNS_SHOWN)}."
    )


def trait_column(sheet: SampleTable, trait: str | None, other_uses: Sequence[str]) -> str:
    """Find the trait's column: the one named, or else the only one that has no other use."""
    if trait is not None:
        return sheet_with([sheet], trait, "--trait")[1]
    taken = {sheet.table.find(name) for name in other_uses}
    candidates = [column for column in sheet.columns if column not in taken] or sheet.columns
    if len(candidates) > 1:
        raise InputError(
            f"{sheet.table.source}: several columns could be the trait: {examples(candidates, COLUMNS_SHOWN)}. "
            "Choose one with --trait."
        )
    return candidates[0]


def weights_in(sheet: SampleTable, column: str, missing: Sequence[str] | None) -> Floats:
    """Read record weights in the order of the samples, with NaN where there is none."""
    weights = codings.measurements(sheet.table, column, missing, zero_is_a_value=True)
    sheet.table.refuse(column, weights < 0, "is a negative weight. Write NA to leave the record out.")
    if median := weights.filter(weights > 0).median():
        problem = f"is over {_MAX_RELATIVE_WEIGHT:,} times the median weight, and would dominate the fit. Lower it."
        sheet.table.refuse(column, weights / median > _MAX_RELATIVE_WEIGHT, problem)
    return sheet.match.take(weights).to_numpy(writable=True)


def _add_covariate(covariates: dict[str, pl.Series], covariate: pl.Series, sheet: SampleTable) -> None:
    """Add a covariate. A column that two tables both have, such as sex, is one covariate if they agree."""
    name = covariate.name
    if name in covariates and name in sheet.table.unnamed:
        name = f"{Path(sheet.table.source).name}:{name}"
    if (earlier := covariates.get(name)) is not None:
        if earlier.dtype != covariate.dtype or (earlier != covariate).any():
            raise InputError(
                f"{sheet.table.source}: the covariate {name!r} is in an earlier --covar table too, with other values. "
                "Rename or remove one."
            )
        covariate = earlier.fill_null(covariate)
    covariates[name] = covariate.alias(name)


def covariates_in(
    sheets: Sequence[SampleTable],
    names: Sequence[str] | None,
    categorical: Sequence[str],
    missing: Sequence[str] | None,
    reserved: Collection[tuple[str, str]] = (),
) -> list[pl.Series]:
    """Read the covariates of several tables, in the order of the samples.

    `names` is None for every column but the `reserved` ones, such as the trait, each given by its file and its name.
    """

    def locate(wanted: Sequence[str], option: str) -> list[tuple[int, str]]:
        """List every occurrence of the `wanted` names as (sheet number, column), and stop if a name has none."""
        for name in wanted:
            sheet_with(sheets, name, option)
        pairs = ((k, sheet.table.find(name)) for name in wanted for k, sheet in enumerate(sheets))
        return [(k, str(column)) for k, column in pairs if column in sheets[k].columns]

    factors = locate(categorical, "--categorical")
    if names is None:
        chosen = [(k, column) for k, sheet in enumerate(sheets) for column in sheet.columns]
        chosen = [(k, column) for k, column in chosen if (sheets[k].table.source, column) not in reserved]
    else:
        chosen = locate(names, "--covar-names")
    covariates: dict[str, pl.Series] = {}
    for k, column in dict.fromkeys([*chosen, *factors]):
        sheet = sheets[k]
        covariate = sheet.match.take(codings.covariate(sheet.table, column, missing, (k, column) in factors))
        if covariate.is_null().all():
            raise InputError(
                f"{sheet.table.source}: the covariate {column!r} is missing for every sample that matches. "
                "Choose the covariates with --covar-names."
            )
        _add_covariate(covariates, covariate, sheet)
    return list(covariates.values())
