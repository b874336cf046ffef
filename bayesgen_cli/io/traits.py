"""Phenotype, covariate and fold tables, lined up with genotypes or methylation."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import Design, build_design, check_design, check_enough_samples
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import SAMPLE_SCHEMA, Genotypes
from bayesgen_cli.data.methylation import MEASURED, Methylation
from bayesgen_cli.data.trait import Trait, dominant_record
from bayesgen_cli.io import codings
from bayesgen_cli.io.id_tables import SampleTable, read_sample_table
from bayesgen_cli.io.missing_codes import check_missing_columns
from bayesgen_cli.io.patterns import Names, as_names
from bayesgen_cli.io.sample_columns import (
    COLUMNS_SHOWN,
    covariates_in,
    fam_column,
    sheet_of_fam,
    sheet_of_phenotypes,
    sheet_with,
    trait_column,
    weights_in,
)
from bayesgen_kernels.arrays import Floats

_COVARIATES_SHOWN = 8


def describe_trait(name: str, values: Floats, binary: bool, design: Design) -> str:
    """Describe a trait that has been read, and how each covariate was taken, in one line for the log."""
    n_samples, n_cases = np.count_nonzero(~np.isnan(values)), np.count_nonzero(values == 1)
    kind = f"binary, {n_cases:,} cases and {n_samples - n_cases:,} controls" if binary else "quantitative"
    # This lets the user see that a factor with numeric codes, such as herd, was read as a number.
    covariates = [
        f"{covariate} (a number)" if covariate in design.names else f"{covariate} ({count + 1:,} levels)"
        for covariate, count in Counter(design.covariates[1:]).items()
    ]
    shown = ", ".join(covariates[:_COVARIATES_SHOWN]) + " ..." * (len(covariates) > _COVARIATES_SHOWN)
    counted = f"{len(covariates)} covariate{'s' * (len(covariates) != 1)}"
    return f"Trait {name}: {kind}; {n_samples:,} samples, {counted}{shown and ': ' + shown}."


def warn_of_an_outlier(place: str, values: Floats, iids: pl.Series) -> None:
    """Warn of a record that makes most of the trait's variance, which costs association tests their power."""
    if outlier := dominant_record(values - np.nanmean(values)):
        row, share = outlier
        log.warning(
            f"{place}: the value {values[row]:g}, of sample {iids[row]!r}, makes {share:.0%} of the trait's variance "
            "and can hide real effects. Correct it, drop it with --remove, or transform the trait."
        )


TRAIT_TYPES = ("auto", "quantitative", "binary")


def _same_file(first: str | Path, second: str | Path) -> bool:
    """Tell whether two paths name the same file."""
    both_exist = os.path.exists(first) and os.path.exists(second)
    return str(first) == str(second) or (both_exist and os.path.samefile(first, second))


@dataclass(frozen=True)
class _TraitRequest:
    """The arguments of `read_trait`."""

    data: Genotypes | Methylation
    pheno: str | Path | None
    covar: Sequence[str]
    trait_type: str = "auto"
    case: str | None = None
    missing: Sequence[str] | None = None
    covar_names: Sequence[str] = ()
    categorical: Sequence[str] = ()
    record_weights: str | None = None
    cluster: str | None = None
    id_column: str | None = None
    parsed: dict[frozenset[tuple[str, str]], list[pl.Series]] = field(default_factory=dict, init=False)
    """The covariates, by the columns that were kept out of them, so that many traits read them once."""

    @property
    def other_uses(self) -> list[str]:
        """The columns that are named as covariates, weights or clusters."""
        return [*self.covar_names, *self.categorical, *filter(None, [self.record_weights, self.cluster])]

    @property
    def measured(self) -> str:
        return "genotypes" if isinstance(self.data, Genotypes) else MEASURED

    @property
    def from_fam(self) -> bool:
        return self.pheno is None and isinstance(self.data, Genotypes)

    @property
    def every_covariate(self) -> bool:
        """Whether all columns of the covariate tables are used, because none was named."""
        return bool(self.covar) and not self.covar_names

    def _check(self, names: Sequence[str]) -> None:
        """Refuse an unknown trait type, and options that pick columns when no table was given."""
        if self.trait_type not in TRAIT_TYPES:
            raise SettingError(f"--trait-type is one of {examples(TRAIT_TYPES)}, not {self.trait_type!r}.")
        has_one_phenotype = self.from_fam and self.data.samples.width == len(SAMPLE_SCHEMA)
        if has_one_phenotype and set(map(fam_column, names)) - {"phenotype"}:
            raise SettingError("--trait picks a column of the --pheno table. Give --pheno too.")
        if self.from_fam and not self.covar and self.other_uses:
            raise SettingError(
                "--covar-names, --categorical and --record-weights pick columns of a table. Give --pheno or --covar."
            )

    def open(self, names: Sequence[str]) -> tuple[SampleTable, list[SampleTable]]:
        """Read the table of traits, and those of covariates, which may include it. No `names` keeps every column."""
        self._check(names)
        data, pheno = self.data, self.pheno
        read = partial(read_sample_table, samples=data.samples, measured=self.measured, id_column=self.id_column)
        is_pheno = {path: pheno is not None and _same_file(pheno, path) for path in self.covar}
        if pheno is not None:
            all_needed = not names or (self.every_covariate and any(is_pheno.values()))
            traits = read(pheno, wanted=None if all_needed else [*names, *self.other_uses])
        else:
            traits = sheet_of_fam(data) if isinstance(data, Genotypes) else sheet_of_phenotypes(data)
        wanted = None if self.every_covariate else self.other_uses
        covariate_sheets = [traits if same else read(path, wanted=wanted) for path, same in is_pheno.items()] or [
            traits
        ]
        sheets = [traits, *covariate_sheets]
        if self.id_column is not None and not any(sheet.table.find(self.id_column) for sheet in sheets):
            (covariate_sheets[0] if pheno is None else traits).table.require(self.id_column, "--id")
        check_missing_columns(self.missing, (column for sheet in sheets for column in sheet.columns))
        return traits, covariate_sheets

    def trait_column(self, traits: SampleTable, name: str | None) -> str:
        """Find the column of the trait `name`, in the phenotype table or the .fam file."""
        return trait_column(traits, fam_column(name) if self.from_fam else name, self.other_uses)


def _trait_columns_among(
    traits: SampleTable, covariate_sheets: Sequence[SampleTable], names: Iterable[str]
) -> set[tuple[str, str]]:
    """Find the traits' columns among the tables of covariates, each by its file and its name."""
    return {
        (sheet.table.source, column)
        for sheet in covariate_sheets
        for name in names
        # Two tables without headers both have a `column3`, and it is not the same one.
        if (sheet is traits or name not in traits.table.unnamed) and (column := sheet.table.find(name))
    }


def _columns_named(sheets: Sequence[SampleTable], names: Iterable[str | None]) -> set[tuple[str, str]]:
    """Find the columns that have these names, each by its file and its name."""
    return {
        (sheet.table.source, column)
        for name in filter(None, names)
        for sheet in sheets
        if (column := sheet.table.find(name))
    }


def _align_trait(
    request: _TraitRequest,
    traits: SampleTable,
    covariate_sheets: Sequence[SampleTable],
    name: str,
    other_traits: Sequence[str] = (),
) -> Trait:
    """Match one trait and its covariates to the samples, and check the design.

    `traits` is the table that holds the trait `name`. The `other_traits` of the same run are never covariates.
    """
    data, missing, measured = request.data, request.missing, request.measured
    column, binary = codings.trait_values(
        traits.table, name, missing, request.trait_type, request.case, request.from_fam
    )
    values = traits.match.take(column).to_numpy(writable=True)
    missing_by_reason = {"no phenotype": np.isnan(values)}

    if _trait_columns_among(traits, covariate_sheets, [name]) & _columns_named(covariate_sheets, request.other_uses):
        raise SettingError(f"{name!r} is the trait, so it cannot be a covariate or a weight too. Leave it out there.")
    weights = clusters = None
    sheets = covariate_sheets if request.from_fam else [traits, *covariate_sheets]
    if request.record_weights is not None:
        weights = weights_in(*sheet_with(sheets, request.record_weights, "--record-weights"), missing)
        missing_by_reason["no record weight"] = np.isnan(weights)
        missing_by_reason["record weight of 0"] = weights == 0
    if request.cluster is not None:
        sheet, cluster = sheet_with(sheets, request.cluster, "--cluster")
        clusters = sheet.match.take(codings.labels(sheet.table, cluster, missing))
        missing_by_reason["no cluster"] = clusters.is_null().to_numpy()
    reserved = _trait_columns_among(traits, covariate_sheets, [name, *other_traits]) | _columns_named(
        covariate_sheets, [request.record_weights, request.cluster]
    )
    if (key := frozenset(reserved)) not in request.parsed:
        names = None if request.every_covariate else request.covar_names
        request.parsed[key] = covariates_in(covariate_sheets, names, request.categorical, missing, reserved)
    covariates = request.parsed[key]
    missing_by_reason["not in the covariate table"] = ~np.all([sheet.match.found for sheet in covariate_sheets], axis=0)
    missing_by_reason |= {
        f"covariate {covariate.name} is missing": covariate.is_null().to_numpy() for covariate in covariates
    }

    analysed = np.ones(data.n_samples, bool)
    dropped = []
    for reason, is_missing in missing_by_reason.items():
        dropped.append(dropped_rows("sample", data.samples["iid"].filter(is_missing & analysed), reason))
        analysed &= ~is_missing
    for sheet, role in [
        (traits, "phenotype"),
        *((sheet, "covariate") for sheet in covariate_sheets if sheet is not traits),
    ]:
        already = pl.concat([data.dropped, *dropped])
        dropped.append(sheet.match.dropped(f"in the {role} table, with no {measured}", already))
    values[~analysed] = np.nan

    place = f"{traits.table.source}, column {name!r}"
    check_enough_samples(int(analysed.sum()), 1, place, measured)
    if np.ptp(values[analysed]) == 0:
        raise InputError(
            f"{place}: the trait is constant in the {analysed.sum():,} analysed samples. "
            "Check its coding and --missing, or choose another with --trait."
        )
    source = " and ".join(sheet.table.source for sheet in covariate_sheets)
    design = build_design(covariates, analysed, source)
    check_design(design, name, values, source, measured)
    log.info(describe_trait(name, values, binary, design))
    if not binary:
        warn_of_an_outlier(place, values, data.samples["iid"])
    sources = tuple(dict.fromkeys(Path(path) for path in (request.pheno, *request.covar) if path is not None))
    return Trait(name, values, binary, design.matrix, design.names, weights, sources, pl.concat(dropped), clusters)


def read_trait(
    data: Genotypes | Methylation,
    pheno: str | Path | None = None,
    trait: str | None = None,
    covar: Names | None = None,
    *,
    trait_type: str = "auto",
    case: str | None = None,
    missing: Sequence[str] | None = None,
    covar_names: Sequence[str] = (),
    categorical: Sequence[str] = (),
    record_weights: str | None = None,
    cluster: str | None = None,
    id_column: str | None = None,
) -> Trait:
    """Read a trait and its covariates, match them to the data's samples, and check that they can be fitted.

    Without `pheno`, the trait is in the genotypes' own sample file, or among the methylation's own phenotypes.
    `covar` is one table or several. `id_column` is `--id`, and the other arguments are the options of the same names;
    `missing` replaces -9 as the codes for a missing value, beside `NA` and its like.
    """
    columns = covar_names, categorical, record_weights, cluster, id_column
    request = _TraitRequest(data, pheno, as_names(covar), trait_type, case, missing, *columns)
    traits, covariate_sheets = request.open([] if trait is None else [trait])
    return _align_trait(request, traits, covariate_sheets, request.trait_column(traits, trait))


def read_traits(
    genotypes: Genotypes,
    pheno: str | Path | None = None,
    names: Sequence[str] | None = (),
    covar: Names | None = None,
    **options: Any,
) -> tuple[list[Trait], list[str]]:
    """Read several traits as `read_trait` reads one, with a single reading of the tables.

    If `names` is None, every column that has no other use is a trait. This returns the traits, and the reason for each
    one that could not be read.
    """
    request = _TraitRequest(genotypes, pheno, as_names(covar), **options)
    traits, covariate_sheets = request.open(names or [])
    if names is None:
        if request.every_covariate and any(sheet is traits for sheet in covariate_sheets):
            raise SettingError("with --all-traits and one table, say which are the covariates with --covar-names.")
        covariates = (
            column for sheet in covariate_sheets for column in sheet.columns if column not in sheet.table.unnamed
        )
        used = [*request.other_uses, *(covariates if request.every_covariate else ())]
        taken = {traits.table.find(name) for name in used}
        columns = [column for column in traits.columns if column not in taken] or traits.columns
    else:
        requested: list[str | None] = [*names] or [None]
        columns = list(dict.fromkeys(request.trait_column(traits, name) for name in requested))
    readable, problems = [], []
    for column in columns:
        try:
            readable.append(_align_trait(request, traits, covariate_sheets, column, columns))
        except InputError as error:
            if len(columns) == 1 or isinstance(error, SettingError):
                raise
            problems.append(f"the trait {column!r} was not tested: {error}")
    return readable, problems


def read_folds(path: str | Path, genotypes: Genotypes, id_column: str | None = None) -> tuple[pl.Series, pl.DataFrame]:
    """Give each genotyped sample's cross-validation fold as text, or null, and the rows that have no genotypes."""
    sheet = read_sample_table(path, genotypes.samples, id_column=id_column)
    column = sheet.columns[0] if len(sheet.columns) == 1 else sheet.table.find("fold", "folds", "set")
    if column is None:
        raise InputError(
            f"{sheet.table.source}: any of {examples(sheet.columns, COLUMNS_SHOWN)} could hold the folds. "
            "Call that column `fold`."
        )
    folds = sheet.match.take(codings.labels(sheet.table, column, None)).alias("fold")
    if folds.is_null().all():
        raise InputError(f"{sheet.table.source}, column {column!r}: no genotyped sample has a fold. Fill it in.")
    return folds, sheet.match.dropped("in the fold table, with no genotypes", genotypes.dropped)


def read_covariates(paths: Names, genotypes: Genotypes, id_column: str | None = None) -> list[pl.Series]:
    """Read every column of these tables for each genotyped sample, as numbers or labels, with null if missing."""
    sheets = [read_sample_table(path, genotypes.samples, id_column=id_column) for path in as_names(paths)]
    return covariates_in(sheets, None, (), None)
