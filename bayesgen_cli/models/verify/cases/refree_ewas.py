"""`refree-ewas`, on the simulator's mixtures of cells.

A *causal* probe's methylation depends on the trait directly. A *cell marker* differs between cell types, and so is
confounded with a trait that changes their proportions.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.methylation import methylation_of
from bayesgen_cli.models.ewas.api import refree_ewas
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_cli.models.simulate.methylation import Mixtures, as_inputs, simulate_methylation
from bayesgen_cli.models.verify.case import Case, Claim, Observation, normal_interval, null_p, seed_from

_STUDY = Mixtures(samples=80, probes=2000, effect=0.2)
_OBSERVED = 20
"""This many probes of each kind are compared with the truth in a replicate."""


def _observe(assoc: pl.DataFrame, truth: pl.DataFrame) -> Iterator[Observation]:
    """Observe a few null probes, null cell markers and causal probes. Their order is random."""
    probes = assoc.join(truth.rename({"beta": "truth"}), "probe", maintain_order="left")
    for name, marker in (("p", False), ("p_of_cell_marker", True)):
        yield from (null_p(name, p) for p in probes.filter(causal=False, cell_probe=marker)["p"].head(_OBSERVED))
    for beta, se, effect in probes.filter("causal").select("beta", "se", "truth").head(_OBSERVED).iter_rows():
        yield normal_interval("beta", effect, beta, se)


def _scan(settings: EwasSettings, study: Mixtures, rng: Generator) -> Iterator[Observation]:
    """Check one method's p-values and effects."""
    tables = simulate_methylation(study, seed_from(rng)).tables
    data, trait, panel = as_inputs(tables)
    result = refree_ewas(
        data, trait, replace(settings, seed=seed_from(rng)), panel if settings.method == "reference" else None
    )
    return _observe(result.tables["assoc"], tables["true_effects"])


def _no_effect(rng: Generator) -> Iterator[Observation]:
    """Check a study with no effect, in which a false discovery rate of 5% is a 5% probability of any discovery."""
    data, trait, panel = as_inputs(
        simulate_methylation(replace(_STUDY, causal=0, confounding=0), seed_from(rng)).tables
    )
    tables = refree_ewas(data, trait, panel=panel).tables
    yield Observation("q", None, (tables["assoc"]["q"] > 0.05).all(), Claim.APPROXIMATE)
    yield from (null_p("p_unadjusted", p) for p in tables["assoc"]["p_unadjusted"].head(_OBSERVED))
    yield from (null_p("composition", p) for p in tables["composition"]["p"])


def _clustered(within: bool, rng: Generator) -> Iterator[Observation]:
    """Check two samples of each person, with a shared shift. The trait differs `within` the pair, or does not."""
    tables = simulate_methylation(_STUDY, seed_from(rng)).tables
    data, trait, _ = as_inputs(tables)
    rank = trait.values.argsort(kind="stable").argsort()
    # Pair samples that are half the sample apart in their trait's rank, or else adjacent in it.
    person = rank % (data.n_samples // 2) if within else rank // 2
    values = data.to_array()
    values += rng.normal(0, 0.03, (data.n_probes, data.n_samples // 2))[:, person]
    data = methylation_of(values, data.probes["probe"].to_list(), data.iids.to_list())
    result = refree_ewas(data, replace(trait, clusters=pl.Series("person", person).cast(pl.String)))
    return _observe(result.tables["assoc"], tables["true_effects"])


CASES = {
    "robust": Case(partial(_scan, EwasSettings(), replace(_STUDY, missing_rate=0.001)), 100),
    "bootstrap": Case(partial(_scan, EwasSettings(bootstraps=100), _STUDY), 100),
    "reference": Case(partial(_scan, EwasSettings("reference"), _STUDY), 100),
    # The published estimator leaves part of any confounding in, so only its bootstrap can be checked.
    "published": Case(partial(_scan, EwasSettings("published", bootstraps=50), replace(_STUDY, confounding=0)), 100),
    "no-effect": Case(_no_effect, 100),
    "paired": Case(partial(_clustered, True), 100),
    "clustered": Case(partial(_clustered, False), 100),
}
