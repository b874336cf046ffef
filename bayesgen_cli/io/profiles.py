"""The table of `profile`: an ID, categorical covariates, an outcome and confounders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import build_design, check_design, indicators, sorted_levels
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.profiles import MAX_COVARIATES, MAX_LEVELS, MAX_SUBJECTS, Profiles, Response, levels_of
from bayesgen_cli.data.subject_genotypes import counts_by_subject
from bayesgen_cli.io import codings
from bayesgen_cli.io.id_columns import find_id_columns, holds_row_numbers, numbered_rows
from bayesgen_cli.io.missing_codes import check_missing_columns
from bayesgen_cli.io.subject_lists import listed_subjects
from bayesgen_cli.io.table import Table, read_table
from bayesgen_kernels.arrays import Bools, Floats

_MAX_NUMERIC_LEVELS = 12
"""A column with more distinct numbers than this is continuous, and not categorical."""
_MEASURED = "profiles"
_SUMMARY_ROW_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")


@dataclass(frozen=True)
class Columns:
    """The role of each column of the table, by the names of the `profile` options.

    `covariates` are clustered, and are by default all columns with no other role. `confounders` have one effect in all
    clusters. `bins` cuts continuous covariates into so many groups of equal size.
    """

    outcome: str
    covariates: Sequence[str] = ()
    ignore: Sequence[str] = ()
    confounders: Sequence[str] = ()
    categorical: Sequence[str] = ()
    exposure: str | None = None
    bins: int | None = None
    trait_type: str = "auto"
    case: str | None = None
    missing: Sequence[str] | None = None
    id_column: str | None = None
    """`--id`. With `none`, the table has no IDs."""
    keep: Sequence[str] = ()
    remove: Sequence[str] = ()


def _id_columns(table: Table, options: Columns, genotypes: Genotypes | None) -> list[str]:
    """Find the columns that are IDs and not data, with the subjects' own first. A table may have none."""
    if options.id_column is not None and options.id_column.lower() == "none" and not table.find("none"):
        return []
    first, second, *_ = [*table.columns, ""]
    is_fid = first.lower() == "fid" and second.lower() == "iid"
    others = [first] if holds_row_numbers(table, first) or is_fid else []
    named = table.find("id", "iid")
    roles = (options.outcome, *options.covariates, *options.confounders, *filter(None, [options.exposure]))
    has_role = first in map(table.find, roles)
    if options.id_column is not None:
        named = table.require(options.id_column, "--id")
    elif genotypes is not None:
        named = find_id_columns(table, genotypes.samples["iid"])[1]
    elif not (
        named and (others or has_role or first in table.placeholder_columns or table.cells[first].is_duplicated().any())
    ):
        # The first column holds the IDs, unless another is called ID and the first cannot be them.
        named = None if has_role else first
    return list(dict.fromkeys([named, *others])) if named else []


def _sort_by_id(table: Table, options: Columns, genotypes: Genotypes | None) -> tuple[Table, pl.Series, list[str]]:
    """Sort the table by ID, so that the file's order changes nothing. Returns it, the IDs, and their columns."""
    if table.cells.height > MAX_SUBJECTS:
        raise InputError(
            f"{table.source}: {table.cells.height:,} subjects are over the limit of {MAX_SUBJECTS:,}. Give fewer."
        )
    id_columns = _id_columns(table, options, genotypes)
    if not id_columns:
        return table, numbered_rows(table, genotypes is not None), id_columns
    if str(table.cells[id_columns[0]][-1]).lower() in _SUMMARY_ROW_LABELS:
        log.info(
            f"{table.source}: the last row, {table.cells[id_columns[0]][-1]!r}, is not a subject and was left out."
        )
        table = table.filter(table.lines < table.lines[-1])
    ids = table.cells[id_columns[0]]
    cure = "Name the subjects' column with --id, or give --id none if there is none."
    table.refuse(id_columns[0], ids.is_null(), f"is an empty ID. Fill it in, or remove the row. {cure}")
    table.refuse(id_columns[0], ~ids.is_first_distinct(), f"is a repeated ID, and each subject needs one row. {cure}")
    return table.take(ids.arg_sort()), ids.sort(), id_columns


def _in_bins(values: pl.Series, edges: Floats) -> pl.Series:
    """Turn numbers into an ordered category for each interval between `edges`."""
    cuts = [f"{edge:.10g}" for edge in edges]
    names = [f"<={cuts[0]}", *(f"({low},{high}]" for low, high in pairwise(cuts)), f">{cuts[-1]}"]
    places = pl.Series(edges.searchsorted(values.to_numpy())).set(values.is_null(), None)
    return pl.Series(values.name, names, pl.Enum(names)).gather(places)


def _with_levels(cells: pl.Series) -> pl.Series:
    """Make a column categorical, with its levels in sorted order."""
    return cells.cast(pl.Enum(sorted_levels(cells)))


def _read_covariate(table: Table, column: str, options: Columns, edges: dict[str, Floats]) -> pl.Series:
    """Read a covariate as categories. A continuous one is binned if that was asked for, and its `edges` recorded."""
    cells = codings.labels(table, column, options.missing)
    n_levels, n_given = cells.drop_nulls().n_unique(), cells.count()
    declared = column in map(table.find, options.categorical)
    continuous = (
        n_levels > _MAX_NUMERIC_LEVELS and not declared and table.is_number(column).filter(cells.is_not_null()).all()
    )
    if continuous and options.bins:
        values = codings.measurements(table, column, options.missing)
        shares = np.arange(1, options.bins) / options.bins
        edges[column] = np.unique(np.quantile(values.drop_nulls(), shares, method="inverted_cdf"))
        return _in_bins(values, edges[column])
    if continuous or n_levels > MAX_LEVELS or n_levels == n_given > _MAX_NUMERIC_LEVELS:
        what = "a level for each subject" if n_levels == n_given else f"{n_levels:,} levels"
        cure = "Cut it into groups with --bins, name it in --confounders," if continuous else "Merge them,"
        hint = " If the numbers are labels, give --categorical." if continuous and n_levels <= MAX_LEVELS else ""
        raise InputError(
            f"{table.source}: the covariate {column!r} has {what} ({examples(cells.drop_nulls().unique().sort())}), "
            f"and a profile is made of categories. {cure} or leave it out with --ignore.{hint}"
        )
    if not declared:
        codings.check_spelling(table, cells, f", or give --categorical {column} if they are different")
    return _with_levels(cells)


def _genotype_covariates(genotypes: Genotypes, ids: pl.Series, source: str) -> tuple[list[pl.Series], pl.DataFrame]:
    """Give each variant as a categorical covariate. Dosages are rounded, and the ungenotyped are missing."""
    counts, untyped, dropped = counts_by_subject(genotypes, ids, source)
    columns = []
    variants = genotypes.variants.select("variant", "effect_allele", "other_allele").rows()
    for (name, effect, other), copies in zip(variants, counts.round().T, strict=True):
        pairs = [f"{other}/{other}", "/".join(sorted([effect, other])), f"{effect}/{effect}"]
        levels = pl.Series(name, pairs, pl.Enum(sorted(set(pairs))))
        columns.append(levels.gather(pl.Series(copies, nan_to_null=True).cast(pl.UInt32)))
    if untyped.len():
        log.info(f"{untyped.len():,} of the subjects in {source} have no genotypes, which count as missing.")
    return columns, dropped


def _outcome(table: Table, column: str, options: Columns) -> tuple[Floats, str]:
    """Read the outcome, and decide whether it is binary, quantitative or a count."""
    kind = options.trait_type
    if options.exposure is not None:
        if kind not in ("auto", "count"):
            raise SettingError("--exposure is only for a count. Leave it out, or change --trait-type.")
        kind = "count"
    values, binary = codings.trait_values(
        table, column, options.missing, "quantitative" if kind == "count" else kind, options.case, from_fam=False
    )
    is_not_count = (values < 0) | (values % 1 != 0)
    if kind == "count":
        table.refuse(column, is_not_count, "is not a count. Correct it, or change --trait-type.")
    elif kind == "auto" and binary:
        kind = "binary"
    elif kind == "auto":
        kind = "count" if values.min() == 0 and not is_not_count.any() else "quantitative"
    return values.to_numpy(writable=True), kind


def _exposure(table: Table, options: Columns) -> Floats | None:
    """Read each row's exposure for a count outcome, which must be positive."""
    if options.exposure is None:
        return None
    column = table.require(options.exposure, "--exposure")
    values = codings.measurements(table, column, options.missing)
    table.refuse(column, values <= 0, "is not a positive exposure. Correct it, or write NA.")
    return values.to_numpy()


def _roles(table: Table, id_columns: list[str], options: Columns) -> tuple[str, list[str], list[str]]:
    """Give the columns of the outcome, the confounders and the covariates. No column may have two roles."""
    named = {
        option: list(dict.fromkeys(table.require(name, option) for name in names))
        for option, names in (
            ("--outcome", [options.outcome]),
            ("--confounders", options.confounders),
            ("--covariates", options.covariates),
            ("--ignore", options.ignore),
            ("--exposure", [options.exposure] if options.exposure else []),
        )
    }
    for name in options.categorical:
        table.require(name, "--categorical")
    taken = dict.fromkeys(id_columns, "the ID")
    for option, columns in named.items():
        for column in columns:
            if taken.setdefault(column, f"in {option}") != f"in {option}":
                raise SettingError(f"{column!r} is {taken[column]} and in {option}. Give it one role.")
    rest = [column for column in table.columns if column not in taken and column not in table.placeholder_columns]
    return named["--outcome"][0], named["--confounders"], named["--covariates"] or rest


def _mask_incomplete_outcomes(
    table: Table, name: str, values: Floats, missing_by_reason: dict[str, Bools], ids: pl.Series
) -> list[pl.DataFrame]:
    """Set to NaN the outcomes of subjects with anything in `missing_by_reason` missing, and list them as dropped."""
    dropped, used = [], np.ones(values.size, bool)
    for reason, is_missing in missing_by_reason.items():
        dropped.append(dropped_rows("outcome", ids.filter(is_missing & used), f"{reason}, so only the profile is used"))
        used &= ~is_missing
    values[~used] = np.nan
    if np.unique(values[used]).size < 2:
        raise InputError(
            f"{table.source}, column {name!r}: the outcome has one class or value only, in the {used.sum():,} subjects "
            "who have it and every confounder. Check its coding and --missing, or choose another with --outcome."
        )
    return dropped


def read_profiles(
    path: str | Path, options: Columns, genotypes: Genotypes | None = None, predict: str | Path | None = None
) -> tuple[Profiles, Response, Profiles | None]:
    """Read the subjects' profiles and outcome, and any subjects to `predict`, in the same coding.

    The variants of `genotypes` join the covariates.
    """
    table, ids, id_columns = _sort_by_id(read_table(path, [options.outcome]), options, genotypes)
    listed, unlisted = listed_subjects(ids, options.keep, options.remove, genotypes, table.source)
    table, ids = table.filter(listed), ids.filter(listed)
    check_missing_columns(options.missing, table.columns)
    name, adjusted_for, covariates = _roles(table, id_columns, options)
    edges: dict[str, Floats] = {}
    if (count := len(covariates) + (genotypes.n_variants if genotypes else 0)) > MAX_COVARIATES:
        raise InputError(
            f"{table.source}: {count:,} covariates are over the limit of {MAX_COVARIATES:,}. "
            f"Choose some with {'--extract or --region' if genotypes else '--covariates'}."
        )
    columns = [_read_covariate(table, column, options, edges) for column in covariates]
    variants, dropped_genotypes = (
        _genotype_covariates(genotypes, ids, table.source) if genotypes else ([], nothing_dropped())
    )
    if clashes := set(covariates) & {variant.name for variant in variants}:
        raise InputError(f"{table.source}: the column {min(clashes)!r} is a variant too. Leave it out with --ignore.")
    constant = [column.name for column in columns + variants if column.drop_nulls().n_unique() < 2]
    answers = pl.DataFrame([column for column in columns + variants if column.name not in constant])
    if not answers.width:
        raise InputError(f"{table.source}: no covariate varies between subjects. Add some, or change --covariates.")

    values, kind = _outcome(table, name, options)
    exposure = _exposure(table, options)
    factors = [table.find(factor) for factor in options.categorical]
    confounders = [codings.covariate(table, column, options.missing, column in factors) for column in adjusted_for]
    missing_by_reason = {"missing": np.isnan(values)}
    missing_by_reason |= {f"no {column.name}": column.is_null().to_numpy() for column in confounders}
    if exposure is not None:
        missing_by_reason["no exposure"] = np.isnan(exposure)
    dropped = _mask_incomplete_outcomes(table, name, values, missing_by_reason, ids)
    used = ~np.isnan(values)
    design = build_design(confounders, used, table.source)
    check_design(design, name, values, table.source, _MEASURED)
    log.info(f"Outcome {name}: {kind}, in {used.sum():,} of {ids.len():,} subjects; {answers.width:,} covariates.")
    dropped += [dropped_genotypes, unlisted, dropped_rows("covariate", constant, "it does not vary")]
    confounder_columns = dict(zip(design.names[1:], design.matrix.T[1:], strict=True))
    profiles = Profiles(table.source, ids, answers, confounder_columns, exposure, pl.concat(dropped))
    if predict is None:
        return profiles, Response(name, kind, values), None
    fitted_confounders = [confounder.filter(used) for confounder in confounders]
    return (
        profiles,
        Response(name, kind, values),
        _read_subjects_to_predict(predict, options, profiles, edges, fitted_confounders, genotypes),
    )


def _known_labels(table: Table, column: str, levels: Sequence[str], options: Columns) -> pl.Series:
    """Read a column whose labels must all be among the fitted `levels`."""
    cells = codings.labels(table, column, options.missing)
    table.refuse(column, ~cells.is_in(levels), f"is none of the fitted levels, {examples(levels, 8)}. Correct it.")
    return cells


def _read_subjects_to_predict(
    path: str | Path,
    options: Columns,
    fitted: Profiles,
    edges: dict[str, Floats],
    confounders: Sequence[pl.Series],
    genotypes: Genotypes | None,
) -> Profiles:
    """Read the subjects to predict, with the levels, bins and confounders of the `fitted` ones."""
    roles = replace(options, covariates=fitted.answers.columns)
    table, ids, _ = _sort_by_id(read_table(path, fitted.answers.columns), roles, genotypes)
    covariate_columns = (
        {column.name: column for column in _genotype_covariates(genotypes, ids, table.source)[0]} if genotypes else {}
    )
    for fitted_column in fitted.answers:
        column = table.find(fitted_column.name)
        if column and fitted_column.name in edges:
            covariate_columns[fitted_column.name] = _in_bins(
                codings.measurements(table, column, options.missing), edges[fitted_column.name]
            )
        elif column:
            covariate_columns[fitted_column.name] = _known_labels(
                table, column, levels_of(fitted_column), options
            ).cast(fitted_column.dtype)
    if absent := [name for name in fitted.answers.columns if name not in covariate_columns]:
        raise InputError(f"{table.source}: there is no column for {examples(absent)}. Add it, with NA where unknown.")
    matrix = [np.empty((ids.len(), 0))]
    for fitted_column in confounders:
        levels = sorted_levels(fitted_column) if fitted_column.dtype == pl.String else []
        if fitted_column.n_unique() == 1:
            continue
        if (column := table.find(fitted_column.name)) is None:
            matrix.append(np.full((ids.len(), max(len(levels) - 1, 1)), np.nan))
        elif levels:
            matrix.append(indicators(_known_labels(table, column, levels, options), levels))
        else:
            matrix.append(codings.measurements(table, column, options.missing).to_numpy()[:, None])
    confounder_columns = dict(zip(fitted.confounders, np.hstack(matrix).T, strict=True))
    answers = pl.DataFrame({name: covariate_columns[name] for name in fitted.answers.columns})
    return Profiles(table.source, ids, answers, confounder_columns)
