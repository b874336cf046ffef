"""A cohort's whole analysis: its kinship, components and scan, and the scans with fewer corrections."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import polars as pl

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.models.draws import Draws, evenly
from bayesgen_cli.models.duplicates.search import Duplicates
from bayesgen_cli.models.gwas.cohort import Cohort, matrix_fits, uses_matrix
from bayesgen_cli.models.gwas.components import leading_components, population_components
from bayesgen_cli.models.gwas.given_kinship import usable_matrix
from bayesgen_cli.models.gwas.kinship import (
    WHOLE,
    Dense,
    Implicit,
    by_stretches,
    choose_markers,
    number_parts,
    precision_for,
    whole_product,
)
from bayesgen_cli.models.gwas.mixed import MOST_CALIBRATION_ERROR, MixedModel
from bayesgen_cli.models.gwas.scan import Scan
from bayesgen_cli.models.gwas.settings import AXIS, ITERATIVE_VARIANTS, Settings
from bayesgen_cli.models.gwas.stages import plain_fit
from bayesgen_cli.models.pcgc import Row, h2_liability
from bayesgen_cli.models.polygenic.mixed.reml import Interval
from bayesgen_kernels.arrays import Floats, Ints

COMPARED_VARIANTS = 20_000

_EXACT_IF_NEEDED_UP_TO = 10_000

Step = Callable[[], object]
"""Fills some of an `Analysis`, by one scan that shards may split."""


@dataclass(frozen=True)
class Study:
    genotypes: Genotypes
    """They make the kinship."""
    tested: Genotypes
    settings: Settings
    duplicates: Duplicates
    kinship: Kinship | None = None
    fragments: pl.Series | None = None
    threads: int = 1


@dataclass
class Analysis:
    cohort: Cohort
    scan: Scan
    simpler: dict[str, Scan]
    """Of some of the variants: `unadjusted`, and `pcs` if a kinship was fitted beside them."""
    components: Floats | None = None
    h2: dict[int, Interval] = field(default_factory=dict)
    variances: dict[int, float] = field(default_factory=dict)
    calibration_error: dict[int, float] = field(default_factory=dict)
    facts: dict[str, object] = field(default_factory=dict)
    errors: dict[int, InputError] = field(default_factory=dict)
    """Of the traits whose own fit failed."""
    h2_liability: dict[int, Row] = field(default_factory=dict)

    @property
    def n_components(self) -> int:
        return 0 if self.components is None else self.components.shape[1]


class _UnevenError(Exception):
    """The exact solver should take over."""


def _relate(study: Study, cohort: Cohort, dense: bool) -> tuple[Dense | Implicit, float, Ints]:
    """The kinship, its mean diagonal, and each tested variant's part."""
    settings, genotypes = study.settings, study.genotypes.take_samples(cohort.samples)
    whole = np.full(study.tested.n_variants, WHOLE)
    if study.kinship is not None:
        matrix = usable_matrix(study.kinship, cohort.samples, genotypes.samples["iid"])
        return Dense(matrix), float(matrix.diagonal().mean()), whole
    most = settings.kinship_variants or (None if dense else ITERATIVE_VARIANTS)
    markers, diagonal = choose_markers(genotypes, settings.kinship_scale == "standardised", most, study.threads)
    own, parts = np.full(markers.mean.size, WHOLE), whole
    if settings.loco and settings.method == "lmm":
        own, parts = number_parts(markers.genotypes.variants, study.tested.variants)
        if not dense:
            own = by_stretches(own, markers.genotypes.variants, genotypes.variants)
            parts = by_stretches(parts, study.tested.variants, genotypes.variants)
    if not dense:
        return Implicit(markers, own, study.threads), diagonal, parts
    return Dense.of(markers, own, study.threads), diagonal, parts


def _with_components(
    study: Study, cohort: Cohort, kinship: Dense | Implicit, draws: Draws
) -> tuple[Cohort, Floats | None]:
    settings, distinct = study.settings, study.duplicates.distinct(cohort.samples)
    if settings.pcs:
        components = leading_components(kinship, settings.pcs, cohort, distinct, draws)
        return cohort.with_components(components), components
    # A population with no case would have no finite log odds, so binary traits are left to their random effects.
    automatic = settings.pcs is None and settings.loco and not (cohort.binary or cohort.inbred_binary)
    if automatic and (found := population_components(kinship, cohort, distinct, draws, study.threads)) is not None:
        log.info(f"Added {found.shape[1]} principal component(s) of ancestry. --pcs sets their number.")
        return cohort.with_components(found), found
    return cohort, None


def _plain_scan(scan: Scan, cohort: Cohort, settings: Settings) -> Step:
    return partial(scan.run, plain_fit(cohort, settings), np.full(scan.genotypes.n_variants, WHOLE))


def _mixed_scan(analysis: Analysis, model: MixedModel, traits: Sequence[int], parts: Ints, may_switch: bool) -> None:
    try:
        fit = model.fit(traits, np.unique(parts).tolist())
    except InputError as error:
        analysis.errors |= dict.fromkeys(traits, error)
        return
    if may_switch and model.calibration_error.get(traits[0], 0) > MOST_CALIBRATION_ERROR:
        raise _UnevenError
    if failed := analysis.scan.run(fit, parts):
        analysis.errors |= dict.fromkeys(traits, failed)


def _set_up(study: Study, cohort: Cohort) -> tuple[Analysis, list[Step]]:
    settings, n, n_traits = study.settings, cohort.samples.size, len(cohort.names)
    tested = study.tested.take_samples(cohort.samples)
    draws = Draws.of(tested.samples, settings.seed)
    shared = n_traits, study.threads, draws, settings.fewest_carriers
    scan = Scan(tested, *shared, settings.permutations, study.fragments, settings.method == "rank")
    analysis = Analysis(cohort, scan, {})
    if not settings.needs_kinship:
        return analysis, [_plain_scan(scan, cohort, settings)]

    dense = uses_matrix(n, settings, study.kinship)
    kinship, diagonal, parts = _relate(study, cohort, dense)
    analysis.facts = {
        "solver": "exact" if dense else "iterative",
        "kinship_variants": None if kinship.parts is None else kinship.parts.size,
        "parts_left_out": np.unique(parts[parts != WHOLE]).size,
    }
    simpler = {"unadjusted": cohort}
    adjusted, analysis.components = _with_components(study, cohort, kinship, draws)
    for trait, y in enumerate(cohort.values):
        if settings.pop_prev is not None and np.isin(y, (0, 1)).all():
            grm = whole_product(kinship.times), kinship.diagonal()
            analysis.h2_liability[trait] = h2_liability(y, adjusted.design.matrix, *grm, settings.pop_prev, draws)
    if settings.method != "lmm":
        steps = [_plain_scan(scan, adjusted, settings)]
    else:
        simpler |= {} if analysis.components is None else {"pcs": adjusted}
        every = settings.kinship_scale == "centred" and not settings.kinship_variants and study.fragments is None
        precision, ids = precision_for(n, tested.n_variants), tested.variants["variant"] if every else None
        model = MixedModel(adjusted, kinship, diagonal, draws, precision, ids)
        may_switch = settings.solver == "auto" and n <= _EXACT_IF_NEEDED_UP_TO and matrix_fits(n)
        steps = [partial(_mixed_scan, analysis, model, traits, parts, may_switch) for traits in model.groups]
        analysis.h2, analysis.variances, analysis.calibration_error = model.h2, model.variances, model.calibration_error
    some = tested.take_variants(evenly(tested.variants, COMPARED_VARIANTS))
    analysis.simpler = {name: Scan(some, *shared, ranks=scan.ranks) for name in simpler}
    return analysis, steps + [_plain_scan(analysis.simpler[name], own, settings) for name, own in simpler.items()]


def analyse(study: Study, cohort: Cohort) -> Analysis | InputError:
    """What is wrong with the cohort is returned. What is wrong with the shards is raised."""
    try:
        analysis, steps = _set_up(study, cohort)
    except InputError as error:
        return error
    try:
        shards.each(AXIS, lambda step: step(), steps)
    except _UnevenError:
        log.info("Relatedness is too uneven for the iterative solver, so the exact one takes over.")
        return analyse(replace(study, settings=replace(study.settings, solver="exact")), cohort)
    if study.settings.method == "lmm":
        analysis.facts["calibration_error"] = max(analysis.calibration_error.values(), default=0.0)
    return analysis
