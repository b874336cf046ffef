"""Cell-type-specific stratified LD score regression, which adds each cell type in turn to the baseline annotations.

The model is E[z²] = intercept + N sum(tau_C l_C), where l_C is a variant's LD score with annotation C, and tau_C is
what that annotation adds to one variant's h2. `baseline` holds the `study` and its `design`. That has the LD scores as
`values` (annotations by variants), their sum as `total`, and the annotations' names and sizes as `categories`. The base
annotation is the one that holds every variant.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.ld_scores import BASE, Categories, LDScores
from bayesgen_cli.data.lookup import rows_of
from bayesgen_cli.data.p_values import p_columns
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.ldsc.checks import too_many_blocks
from bayesgen_cli.models.ldsc.heritability import DEFAULTS, LdscSettings, fit_scored, without_outliers
from bayesgen_cli.models.ldsc.scored import Scored
from bayesgen_cli.models.ldsc.tables import as_normal

# Each thread holds a copy of the baseline's LD scores.
_MAX_THREADS = 4
_Row = tuple[str, float | None, float | None]
_SCHEMA = {"cell_type": pl.String, "coefficient": pl.Float64, "coefficient_se": pl.Float64}


def _fit_cell_type(baseline: Scored, name: str, scores: LDScores, settings: LdscSettings) -> list[_Row]:
    """Regress on the baseline's LD scores and one cell type's together.

    Return a row for each of the cell type's annotations: a name, the coefficient tau and its standard error.
    """
    ids, design = baseline.study.stats.table["variant"], baseline.design
    rows = rows_of(ids, scores.variants["variant"])
    if (rows < 0).any():
        raise InputError(
            f"{scores.source}: it lacks {np.count_nonzero(rows < 0):,} of the baseline's variants "
            f"({examples(ids.filter(rows < 0))}). Make both with the same --print-snps."
        )
    # The baseline already has the base annotation, so the cell type's is left out unless it is its only one.
    columns = np.array([i for i, label in enumerate(scores.categories.names) if label != BASE] or [0])
    added = scores.categories.take(columns)
    values = scores.values[columns].take(rows, axis=1)
    categories = Categories(added.names + design.categories.names, np.append(added.counts, design.categories.counts))
    total = design.total + values.sum(axis=0, dtype=float)
    design = replace(
        design, values=np.vstack([values, design.values]), total=total, categories=categories, source=scores.source
    )
    tau = fit_scored(replace(baseline, design=design), settings).tau
    return [(f"{name}_{i}" if i else name, tau.estimate[i], tau.se[i]) for i in range(columns.size)]


def scan_cell_types(
    baseline: Scored,
    cell_types: Mapping[str, Callable[[], LDScores]],
    settings: LdscSettings = DEFAULTS,
    *,
    all_columns: bool = False,
    threads: int = 1,
) -> Result:
    """Test each cell type's annotation for a positive coefficient beside the baseline (Finucane et al. 2018).

    `cell_types` maps a name to a function that loads its scores, so that few are in memory at once. Its first column is
    tested, and `all_columns` reports its control columns too. The table `cell_types` has the most significant first.
    """
    baseline = without_outliers(baseline, settings, partitioned=True)
    # The baseline is fitted alone first, so that an error in it is not blamed on every cell type.
    fit_scored(baseline, settings)

    def try_fit(name: str) -> list[_Row] | InputError:
        try:
            return _fit_cell_type(baseline, name, cell_types[name](), settings)[: None if all_columns else 1]
        except InputError as error:
            return error

    rows: list[_Row] = []
    errors = {}
    with progress("Cell types") as update:
        for done, (name, outcome) in enumerate(
            zip(cell_types, map_in_order(try_fit, cell_types, min(threads, _MAX_THREADS)), strict=True)
        ):
            if isinstance(outcome, InputError):
                errors[name] = outcome
                rows.append((name, None, None))
            else:
                rows += outcome
            update(done + 1, len(cell_types))
    if len(errors) == len(cell_types):
        raise next(iter(errors.values()))
    table = pl.DataFrame(rows, _SCHEMA, orient="row").with_columns(z=pl.col("coefficient") / pl.col("coefficient_se"))
    n_blocks = settings.blocks(baseline.design)
    # With few jackknife blocks the ratio is Student's t, so it is turned into the z that has the same p.
    z_scores = pl.Series([as_normal(z, n_blocks) for z in table["z"].to_numpy()])
    table = table.with_columns(p_columns(z_scores, sides=1))
    methods = Methods(
        f"Each of {len(cell_types)} cell-type annotations was added in turn to a stratified LD score regression on "
        f"{len(baseline.design.values)} baseline annotations, and its coefficient was tested for being positive.",
        ("finucane2015", "finucane2018"),
    )
    return Result(
        {"cell_types": table.sort("z", "cell_type", descending=[True, False], nulls_last=True)},
        dropped=baseline.study.stats.dropped,
        methods=methods,
        failures=tuple(f"{name} has no result. {error}" for name, error in errors.items()),
        warnings=(*baseline.study.warnings, *too_many_blocks(n_blocks, baseline.design.independent_blocks)),
        record={"model": "S-LDSC", "n_variants": baseline.study.index.size},
    )
