"""Geweke's test: alternating the sampler with fresh data must leave the parameters distributed as their prior."""

from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.data.annotations import Annotations, AnnotationValues
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.ld.mismatch import BlockLikelihood
from bayesgen_cli.models.polygenic.catalogue import MODELS
from bayesgen_cli.models.polygenic.gibbs import effects as moves
from bayesgen_cli.models.polygenic.gibbs import fixed_effects, training
from bayesgen_cli.models.polygenic.gibbs.chain import chain_maker
from bayesgen_cli.models.polygenic.priors import base, frequency, tails, weights
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_cli.models.polygenic.summary.chain import chain_maker as summary_chain_maker
from bayesgen_cli.models.polygenic.summary.packing import block_equations, join_equations
from bayesgen_cli.models.verify.cases.polygenic import priors as twins
from bayesgen_kernels.regression import linked
from tests.support import make_genotypes, quick_only, random_counts

SAMPLES, STEPS, BATCHES, LIMIT = 9, 30_000, 40, 5
STEPS_FOR_A_FAULT = 8000
"""A fault that shows in this shorter run shows all the more clearly in one of `STEPS`."""
PRIOR_H2 = 0.6

# Model, forward twin and options. 70 markers make two blocks.
CASES = {
    "blup": ("blup", twins.dense("normal"), {"markers": 70}),
    "bayesa": ("bayesa", twins.dense("t"), {}),
    "lasso": ("lasso", twins.dense("laplace"), {"standardise": True}),
    "neg": ("neg", twins.dense("neg"), {}),
    "bayesb": ("bayesb", twins.two_components(0, "t2.5", 0.6), {"pi": 0.6, "df": 2.5, "standardise": True}),
    "bayesc": ("bayesc", twins.two_components(0, "normal", 0.05), {"markers": 70, "standardise": True}),
    "bayescpi": ("bayescpi", twins.two_components(0, "normal"), {"markers": 70}),
    "bayescpi-dosages": ("bayescpi", twins.two_components(0, "normal"), {"dosages": True}),
    "bayesdpi": ("bayesdpi", twins.two_components(0, "t"), {}),
    "bayesc-t": ("bayesc-t", twins.two_components(0.01, "t"), {}),
    "bayesr": ("bayesr", twins.graded(), {}),
    "bayesrc-classes": ("bayesrc", twins.by_class, {"annotations": "classes"}),
    "bayesrc-probit": ("bayesrc", twins.by_probit, {"annotations": "values", "steps": 15_000}),
    "bayess": ("bayess", twins.with_power(twins.two_components(0, "normal")), {}),
    "bayesrs": ("bayesrs", twins.with_power(twins.graded()), {}),
    "bslmm": ("bslmm", twins.bslmm, {"standardise": True}),
    "sbayescpi": ("bayescpi", twins.two_components(0, "normal"), {"summary": True, "markers": 140}),
    "sbayesrs": ("bayesrs", twins.with_power(twins.graded()), {"summary": True}),
    "sbslmm": ("bslmm", twins.bslmm, {"summary": True, "standardise": True}),
    "blup-binary": ("blup", twins.dense("normal"), {"binary": True}),
    "bayescpi-binary": ("bayescpi", twins.two_components(0, "normal"), {"binary": True}),
    "bslmm-binary": ("bslmm", twins.bslmm, {"binary": True}),
}


def build(rng, model, markers=8, binary=False, dosages=False, annotations=None, summary=False, **settings):
    counts = random_counts(rng, SAMPLES, markers)
    counts[2:, 1::2] = np.where(rng.random((SAMPLES - 2, 1)) < 0.8, counts[2:, 0::2], counts[2:, 1::2])  # LD
    counts[1:, 0] = np.arange(1, SAMPLES) == 1  # A rare variant
    genotypes = make_genotypes(counts, dosages)
    covariate = rng.normal(size=SAMPLES) + counts[:, 2]
    design = np.column_stack([np.ones(SAMPLES), (covariate - covariate.mean()) / (2 * covariate.std())])
    record_weights = None if binary else rng.uniform(0.3, 3, SAMPLES)
    trait = Trait("y", np.arange(SAMPLES) % 2.0, binary, design, ("intercept", "x"), record_weights)
    classes, values = np.arange(markers) % 3 // 2, np.column_stack([np.arange(markers) % 2, rng.normal(size=markers)])
    parts = (classes, None) if annotations == "classes" else (None, AnnotationValues.of(values.T))
    notes = annotations and Annotations(genotypes.variants["variant"], ("a", "b"), *parts, nothing_dropped())
    settings = Settings(prior_h2=PRIOR_H2, **settings)
    problem = PolygenicData(genotypes, trait, notes).make_problem(np.arange(SAMPLES), settings.standardise, 1)
    chain = chain_maker(MODELS[model], problem, training.prepare_training(problem, 1), settings)(rng)
    chain.leap_sizes.fill(2)  # Long shifts make a fault in them show.
    own = twins.KnownMarkers(counts, classes, values, settings.standardise)
    known = SimpleNamespace(markers=own, count=markers, centred=own.centred, frequency=own.frequency, design=design)
    known.weights = np.ones(SAMPLES) if binary else record_weights / record_weights.mean()
    known.root = np.sqrt(known.weights)
    known.basis = np.linalg.qr(design * known.root[:, None]).Q
    return (on_summary_statistics(rng, model, settings, known) if summary else chain), known


def on_summary_statistics(rng, model, settings, known):
    """Two blocks, as if each had samples of its own, with a residual variance of 1."""
    known.halves = np.array_split(np.arange(known.count), [3])
    sd = known.centred.std(axis=0)
    equations = join_equations(
        block_equations(BlockLikelihood(np.corrcoef(known.centred[:, half].T), 0, SAMPLES, 0), sd[half])
        for half in known.halves
    )
    markers = base.Markers(sd**2, known.frequency, known.markers.scale.astype(np.float32), PRIOR_H2)
    chain = summary_chain_maker(MODELS[model], equations, markers, settings)(rng)
    chain.leap_sizes.fill(2)
    return chain


def draw_products(rng, known, effects):
    """X'y, and a trait for the first block's samples and one for the second's."""
    parts = [known.centred[:, half] for half in known.halves]
    ys = [x @ effects[half] + rng.normal(size=SAMPLES) for x, half in zip(parts, known.halves, strict=True)]
    return np.concatenate([y @ x for y, x in zip(ys, parts, strict=True)]), sum(ys)


def features(known, states):
    """Tabulate features of the parameters, and of how they sit with the data, with a row for each state.

    A state holds the named parameters, the effects, their components, the residual variance and the trait.
    """
    named, *arrays = zip(*states, strict=True)
    named, (effects, components, residual_variance, y) = pl.DataFrame(list(named)), map(np.array, arrays)
    genetic = effects @ known.centred.T
    noise = (y - genetic) * known.root
    noise -= noise @ known.basis @ known.basis.T
    sizes, genetic_sd = np.abs(effects), genetic.std(axis=1)
    total_size = sizes.sum(axis=1) + 1e-30
    rarity = -np.log(known.frequency * (1 - known.frequency))
    rarity -= rarity.mean()
    return named.with_columns(
        size_by_rarity=sizes @ rarity / total_size,
        s_by_rarity=(named["s"].to_numpy() if "s" in named else 0) * ((components > 0) @ rarity),
        genetic_sd=genetic_sd,
        residual_variance=residual_variance,
        misfit=np.vecdot(noise, noise) / residual_variance,
        alignment=np.vecdot(noise, genetic * known.root) / np.sqrt(residual_variance) / (genetic_sd + 1e-9),
        count=np.count_nonzero(components, axis=1),
        top_component=components.max(axis=1),
        rare_effect=sizes[:, 0] / total_size,
        last_effect=sizes[:, -1],
        linked_pair=effects[:, 2] * effects[:, 3],
        concentration=sizes.max(axis=1) / total_size,
    )


def draw_forwards(rng, twin, known, binary, count):
    rows = []
    for _ in range(count):
        effects, components, named = twin(rng, known.markers, PRIOR_H2 / (1 - PRIOR_H2) if binary else PRIOR_H2)
        if hasattr(known, "halves"):
            named.pop("pge", None)
            rows.append((named, effects, components, 1.0, draw_products(rng, known, effects)[1]))
            continue
        residual_variance = 1.0 if binary else (1 - PRIOR_H2) / np.mean(1 / known.weights) / rng.chisquare(2)
        y = known.centred @ effects + rng.normal(size=SAMPLES) * np.sqrt(residual_variance) / known.root
        fixed = {"fixed:intercept": rng.normal(), "fixed:x": rng.normal()} if binary else {}
        rows.append((named | fixed, effects, components, residual_variance, y))
    return features(known, rows)


def draw_from_summaries(rng, chain, known, count):
    data, rows = chain.data, []
    for _ in range(count):
        data.equations.products[: known.count], y = draw_products(rng, known, data.effects)
        data.rebuild()
        named = dict(zip(chain.parameters, chain.step(keep=True), strict=True))
        rows.append((named, data.effects.astype(float), data.components.copy(), 1.0, y))
    return features(known, rows[count // 30 :])


def draw_by_sampler(rng, chain, known, binary, count):
    if hasattr(known, "halves"):
        return draw_from_summaries(rng, chain, known, count)
    data, slots, rows = chain.data, chain.training.slots, []
    for _ in range(count):
        y = known.centred @ data.effects + rng.normal(size=SAMPLES) * np.sqrt(data.residual_variance) / known.root
        if binary:
            y += known.design @ chain.training.fixed_map @ data.coefficients
            data.signs[slots] = np.sign(y)
        data.response[slots] = y
        data.rebuild()
        named = dict(zip(chain.parameters, chain.step(keep=True), strict=True))
        state = data.effects.astype(float), data.components.copy(), data.residual_variance, data.response[slots]
        rows.append((named, *state))
    return features(known, rows[count // 30 :])


def worst_mismatch(case, steps=STEPS):
    """The largest z-score, with its name, among the first two moments of each feature's rank under the prior."""
    model, twin, options = CASES[case]
    options, rng = dict(options), np.random.default_rng(7)
    steps, binary = options.pop("steps", steps), options.get("binary", False)
    chain, known = build(rng, model, **options)
    forward = draw_forwards(rng, twin, known, binary, steps // 2)
    sampled = draw_by_sampler(rng, chain, known, binary, steps)
    scores = []
    for name in forward.columns:
        if name not in sampled.columns or forward[name].n_unique() == 1:
            continue
        # Rounded, so that exact ties, such as no effect at all, are ties on both sides.
        reference, draws = (table[name].cast(float).round(6).to_numpy() for table in (forward, sampled))
        ranks = [np.searchsorted(np.sort(reference), values) / reference.size - 0.5 for values in (reference, draws)]
        for power in (1, 2):
            expected, found = ranks[0] ** power, ranks[1] ** power
            means = [batch.mean() for batch in np.array_split(found, BATCHES)]
            error = np.sqrt(np.var(means, ddof=1) / BATCHES + expected.var() / expected.size)
            scores.append((abs(found.mean() - expected.mean()) / error, name))
    return max(scores)


@pytest.fixture(autouse=True)
def busy_moves(monkeypatch):
    monkeypatch.setattr(moves, "_SWEEPS_PER_RELOCATION", 1)
    monkeypatch.setattr(frequency, "NULL_COUNT", 1.0)  # Or a few markers would seldom have any effect.
    monkeypatch.setattr(fixed_effects, "WIDE_SD", 1.0)


def test_every_model_has_a_case():
    assert {model for model, _, _ in CASES.values()} == set(MODELS)


QUICK = "bayescpi", "bayesdpi", "bayesrc-probit", "bayesrs", "bslmm", "neg", "sbayescpi", "bayescpi-binary"
"""Between them, these make every kind of move."""


@pytest.mark.parametrize("case", quick_only(CASES, *QUICK))
def test_the_sampler_leaves_the_joint_distribution_unchanged(case):
    z, name = worst_mismatch(case)
    assert z < LIMIT, name


SECOND_UNIFORM = {
    "bayesc": lambda prior, rng: rng.random(),
    "bayesr": lambda prior, rng: 1 - (1 - prior.weights.overall[-1]) ** 3,
    "bslmm": lambda prior, rng: prior.scale / prior.mean_variance(),
}


@pytest.mark.parametrize("model", SECOND_UNIFORM)
def test_a_priors_own_draws_leave_it_unchanged(rng, model):
    """With no data, and without the rescalings and shifts that would make up for a fault in these draws."""
    m, steps = 3, 40_000
    markers = base.Markers(np.ones(m), np.full(m, 0.5), np.ones(m, np.float32), PRIOR_H2)
    prior = MODELS[model].load_prior()(markers, Settings(pi=0.5), rng)
    data, uniforms = SimpleNamespace(relocate=lambda *_: None, rescale=lambda *_: (1.0, 0.0)), []
    for _ in range(steps):
        data.components = np.searchsorted(np.cumsum(prior.weights.overall[:-1]), rng.random(m)).astype(np.int8)
        data.effects = rng.normal(0, np.sqrt(prior.mixture().variances[data.components])).astype(np.float32)
        prior.update(data, rng)
        variance = 1 - (1 + m * prior.mean_variance() * (np.sqrt(2) - 1) / PRIOR_H2) ** -2
        uniforms.append([variance, SECOND_UNIFORM[model](prior, rng)])
    centred = np.array(uniforms) - 0.5
    batches = np.column_stack([centred, centred.prod(axis=1), centred**2 - 1 / 12]).reshape(BATCHES, -1, 5).mean(axis=1)
    assert np.abs(batches.mean(axis=0) / batches.std(axis=0, ddof=1)).max() * np.sqrt(BATCHES) < LIMIT


def _after(change):
    return lambda original: lambda *args: change(original(*args))


FAULTS = {
    "no prior in a shift": ("bayesr", weights.DirichletWeights, "shift", _after(lambda _: 0.0)),
    "no prior in a rescaling": ("blup-binary", base.EffectPrior, "rescaling_prior", _after(lambda _: lambda x: -x * x)),
    "hot relocation": ("sbayescpi", linked, "relocate", lambda original: lambda *a: original(*a[:3], 30.0, *a[4:])),
    "wrong tails": ("bayesa", tails, "update_student", lambda original: lambda *a: original(*a[:4], 50.0, a[5])),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, fault):
    case, owner, name, spoil = FAULTS[fault]
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    assert worst_mismatch(case, STEPS_FOR_A_FAULT)[0] > LIMIT
