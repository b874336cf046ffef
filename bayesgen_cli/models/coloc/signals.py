"""Colocalisation of several signals (Wallace 2021): each of one trait's SuSiE signals against each of the other's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.models.coloc.comparisons import Comparisons, LocusOutcome, evaluate
from bayesgen_cli.models.coloc.loci import ColocLocus
from bayesgen_cli.models.coloc.matching import MatchedStudies
from bayesgen_cli.models.coloc.settings import ColocSettings
from bayesgen_cli.models.finemap.api import StudyLoci
from bayesgen_cli.models.finemap.ld_checks import repair_ld
from bayesgen_cli.models.finemap.outcome import checked_locus
from bayesgen_cli.models.finemap.regions import Region
from bayesgen_cli.models.finemap.sets import softmax
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_cli.models.ld.z_check import CONTRADICTS_LD
from bayesgen_kernels.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class _Signals:
    """One trait's signals in a locus."""

    variants: Ints
    """These are the rows of the locus that were fitted, which leaves out any whose z contradicts the LD."""
    log_bfs: list[Floats] = field(default_factory=list)
    """Each credible set has a log Bayes factor for each of `variants`."""
    outliers: Sequence[int] = ()
    """These are the rows that were left out."""
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    external_ld: bool = False


def _find_signals(finemap: StudyLoci, study: FinemapStudy, region: Region) -> _Signals:
    """Check a study's z against the LD and fit SuSiE, as `finemap` does. `region` has rows of the locus."""
    locus, checked = checked_locus(study, region, finemap.method, finemap.job)
    fit = finemap.method.fit(locus, finemap.job)
    log_bfs = [signal.variant_log_bfs for signal in fit.sets if signal.variant_log_bfs is not None]
    outliers = region.rows[~np.isin(region.rows, checked.rows)].tolist()
    warnings = (*checked.warnings, *fit.warnings)
    return _Signals(checked.rows, log_bfs, outliers, fit.failures, warnings, locus.panel_size is not None)


def _submatrices(r: Floats, share_known: float) -> Callable[[Ints], tuple[Floats, float]]:
    """Make an `LdSource.correlate` that copies its answers from a locus's matrix."""
    return lambda rows: (r.copy() if rows.size == len(r) else r[rows].take(rows, 1), share_known)


@dataclass(frozen=True)
class _FittedLocus:
    """A locus at which the first trait has been fine-mapped, with the LD that every gene then shares."""

    finemap: StudyLoci
    name: str
    study: FinemapStudy
    """This is the first study, with just the rows of the locus."""
    r: Floats
    share_known: float
    first: _Signals

    @classmethod
    def of(cls, finemap: StudyLoci, region: Region) -> "_FittedLocus":
        """Fine-map the first trait. Raise `InputError` if the locus cannot be fitted."""
        ld = finemap.study.ld
        assert ld is not None
        # The LD is not computed until the locus has passed the check of its size.
        locus_ld = cache(lambda: ld.correlate(region.rows))
        first_ld = replace(ld, correlate=lambda rows: _submatrices(*locus_ld())(rows))
        study = replace(finemap.study, table=finemap.study.table[region.rows], ld=first_ld)
        first = _find_signals(finemap, study, replace(region, rows=np.arange(region.rows.size)))
        r, share_known = locus_ld()
        if ld.is_matrix:
            r = repair_ld(r, ld.name).r
        # A matrix has now been repaired and searched for exchanged rows, which need not be done for each gene.
        genes_ld = replace(ld, correlate=_submatrices(r, share_known), is_matrix=False)
        return cls(finemap, region.name, replace(study, ld=genes_ld), r, share_known, first)


def _gene_study(template: FinemapStudy, studies: MatchedStudies, rows: Ints, variants: Ints) -> FinemapStudy:
    """Put a gene's results, which are `rows` of the second study, in place of the first study's at `variants`."""
    second = studies.second
    values = {"z": second.z[rows], "se": second.se[rows], "n": second.n[rows]}
    columns = [template.table[name].clone().scatter(variants, own_values) for name, own_values in values.items()]
    return replace(template, source=studies.sources[1], table=template.table.with_columns(columns))


def _pairs_of_signals(first: _Signals, second: _Signals, single: Comparisons, variants: Ints) -> Comparisons:
    """Compare each signal of the first trait with each of a gene's, at the variants that both fits have.

    `single` is the gene's comparison under one causal variant, and `variants` are its rows of the locus.
    """
    common, in_first, in_second = np.intersect1d(first.variants, second.variants, return_indices=True)
    rows = single.variants["row"].gather(np.searchsorted(variants, common))
    gene = single.table.row(0, named=True)
    table, bayes_factors = [], []
    for (signal1, log_bf1), (signal2, log_bf2) in product(enumerate(first.log_bfs, 1), enumerate(second.log_bfs, 1)):
        overlap1 = softmax(log_bf1)[0][in_first].sum()
        # The gene was fitted at the shared variants alone, so its own overlap counts as well.
        overlap2 = softmax(log_bf2)[0][in_second].sum() * gene["overlap2"]
        table.append(
            {"gene": gene["gene"], "n_variants": common.size, "signal1": signal1, "signal2": signal2}
            | {"overlap1": overlap1, "overlap2": overlap2}
        )
        bayes_factors.append(pl.DataFrame({"row": rows, "log_bf1": log_bf1[in_first], "log_bf2": log_bf2[in_second]}))
    return Comparisons(pl.DataFrame(table), pl.concat(bayes_factors))


def _at_variants(single: Comparisons, kept: Bools, note: str) -> Comparisons:
    """Narrow a gene's comparison under one causal variant to the `kept` variants, and say why it stands."""
    overlaps = (
        pl.col(f"overlap{trait}") * softmax(single.variants[f"log_bf{trait}"].to_numpy())[0][kept].sum()
        for trait in (1, 2)
    )
    table = single.table.with_columns(*overlaps, n_variants=pl.lit(kept.sum(), pl.Int64), note=pl.lit(note))
    return Comparisons(table, single.variants.filter(kept))


def _with_r2(outcome: LocusOutcome, studies: MatchedStudies, locus: ColocLocus, r: Floats) -> LocusOutcome:
    """Give each listed variant its r² with the likeliest shared variant of its comparison."""
    assert outcome.comparisons is not None and outcome.variants is not None
    likeliest = outcome.comparisons["row"].gather(outcome.variants["comparison"])
    own, other = (studies.variant[rows.to_numpy()] - locus.start for rows in (outcome.variants["row"], likeliest))
    return replace(outcome, variants=outcome.variants.with_columns(r2_shared=r[own, other] ** 2))


@dataclass(frozen=True)
class _GeneOutcome:
    """One gene's comparisons, which are None if it failed, and its fit."""

    comparisons: Comparisons | None
    signals: _Signals


def _compare_gene(fitted: _FittedLocus, studies: MatchedStudies, start: int, single: Comparisons) -> _GeneOutcome:
    """Fine-map one gene and compare its signals with the first trait's. The locus's variants begin at row `start`."""
    first, rows = fitted.first, single.variants["row"].to_numpy()
    variants = studies.variant[rows] - start
    second = _Signals(variants)
    if first.log_bfs:
        study = _gene_study(fitted.study, studies, rows, variants)
        try:
            second = _find_signals(fitted.finemap, study, Region(fitted.name, variants))
        except InputError as error:
            return _GeneOutcome(None, replace(second, failures=(str(error),)))
    kept = np.isin(variants, first.variants) & np.isin(variants, second.variants)
    if not kept.any():
        return _GeneOutcome(None, replace(second, failures=("every shared variant contradicts the LD. Check the LD.",)))
    if first.log_bfs and second.log_bfs:
        return _GeneOutcome(_pairs_of_signals(first, second, single, variants), second)
    note = f"Trait {2 if first.log_bfs else 1} has no credible set, so one causal variant was assumed."
    return _GeneOutcome(_at_variants(single, kept, note), second)


def _with_messages(outcome: LocusOutcome, fitted: _FittedLocus, fits: list[tuple[str, _Signals]]) -> LocusOutcome:
    """Add to a locus's outcome what each of the named `fits` reported or dropped."""
    failures = [f"{fitted.name}, {name}: {failure}" for name, fit in fits for failure in fit.failures]
    warnings = [f"{fitted.name}, {name}: {warning}" for name, fit in fits for warning in fit.warnings]
    if fitted.share_known < 1:
        warnings.append(
            f"{fitted.name}: the LD of distant pairs was not stored, so it was inferred from the variants between "
            "them. For exact LD, give the panel's genotypes with --geno."
        )
    outliers = fitted.study.table["variant"].gather(sorted({row for _, fit in fits for row in fit.outliers}))
    return replace(
        outcome,
        dropped=dropped_rows("variant", outliers, CONTRADICTS_LD),
        failures=tuple(failures),
        warnings=tuple(warnings),
        external_ld=any(fit.external_ld for _, fit in fits),
    )


def compare_signals(
    finemap: StudyLoci,
    studies: MatchedStudies,
    locus: ColocLocus,
    single: Comparisons,
    settings: ColocSettings,
    threads: int,
) -> LocusOutcome:
    """Fine-map the first trait and each gene of a locus, and compare their signals.

    Where either has no credible set, the gene keeps its comparison in `single`, which supposes one causal variant.
    """
    try:
        fitted = _FittedLocus.of(finemap, locus.region)
    except InputError as error:
        return LocusOutcome(failures=(f"{locus.region.name}: {error}",))
    genes = list(map_in_order(partial(_compare_gene, fitted, studies, locus.start), single.each(), threads))
    outcome = LocusOutcome()
    if parts := [gene.comparisons for gene in genes if gene.comparisons is not None]:
        tables = pl.concat((part.table for part in parts), how="diagonal")
        outcome = evaluate(Comparisons(tables, pl.concat(part.variants for part in parts)), settings)
        outcome = _with_r2(outcome, studies, locus, fitted.r)
    gene_fits = zip(studies.gene_names[single.table["gene"]], (gene.signals for gene in genes), strict=True)
    return _with_messages(outcome, fitted, [(studies.sources[0], fitted.first), *gene_fits])
