"""The network sampler against enumeration of all graphs, and against its own prior."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy.special import betaln, expit, gammaln, logsumexp

from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.histone import latent
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.collapsed import CollapsedPosterior
from bayesgen_cli.models.histone.constant import ExactConstant
from bayesgen_cli.models.histone.field import Field
from bayesgen_cli.models.histone.graph_priors import BlockModel, MixedMembership
from bayesgen_cli.models.histone.observed import Observed
from bayesgen_cli.models.histone.settings import NetworkSettings
from bayesgen_cli.models.histone.simulate import NetworkDesign, simulate_marks
from bayesgen_cli.models.histone.terms import Terms
from bayesgen_cli.models.verify.cases.histone_net import prior_emissions

NAMES = ("a", "b", "c", "d")
PAIRS, TRIPLES = list(combinations(range(4), 2)), list(combinations(range(4), 3))
STATES = np.array(list(product((0, 1), repeat=4)))


def design(states, sets, centres):
    return np.column_stack([(states - centres)[:, marks].prod(axis=1) for marks in map(list, sets)])


def log_evidence(x, sd, fits, sizes, rng):
    """By importance sampling from a t about the mode. `fits` says which states each kind of site could be in."""
    beta = np.zeros(len(sd))
    for _ in range(60):
        probabilities = np.exp(x @ beta - logsumexp(x @ beta))
        filled = sizes @ (fits * probabilities / (fits @ probabilities)[:, None])
        precision = sizes.sum() * np.cov(x.T, aweights=probabilities, bias=True) + np.diag(sd**-2.0)
        beta += 0.5 * np.linalg.solve(precision, (filled - sizes.sum() * probabilities) @ x - beta / sd**2)
    k, df, root = len(sd), 6, np.linalg.cholesky(np.linalg.inv(precision))
    z = rng.standard_normal((6000, k)) / np.sqrt(rng.chisquare(df, (6000, 1)) / df)
    draws = beta + z @ root.T
    log_q = gammaln((df + k) / 2) - gammaln(df / 2) - k / 2 * np.log(df * np.pi) - np.log(root.diagonal()).sum()
    log_q -= (df + k) / 2 * np.log1p((z**2).sum(axis=1) / df)
    weights = np.exp(draws @ x.T - (draws @ x.T).max(axis=1, keepdims=True))
    log_p = np.log(weights @ fits.T / weights.sum(axis=1, keepdims=True) + 1e-300) @ sizes
    log_p -= ((draws / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)
    return logsumexp(log_p - log_q)


def enumerated(values, centres, log_graph_prior, triples, rng):
    """Each pair's and triple's probability."""
    rows, sizes = np.unique(values.T, axis=0, return_counts=True)
    fits = ((rows[:, None] == STATES) | (rows[:, None] == MISSING)).all(axis=2)
    models, logs = [], []
    for graph in product((0, 1), repeat=6):
        edges = [pair for pair, present in zip(PAIRS, graph, strict=True) if present]
        triangles = [t for t in TRIPLES if triples and set(combinations(t, 2)) <= set(edges)]
        for chosen in product((0, 1), repeat=len(triangles)):
            sets = [*combinations(range(4), 1), *edges, *(t for t, on in zip(triangles, chosen, strict=True) if on)]
            sd = np.array([3.0 if len(marks) == 1 else 1.5 for marks in sets])
            prior = log_graph_prior(np.array(graph)) + sum(np.log(0.2 if on else 0.8) for on in chosen)
            logs.append(prior + log_evidence(design(STATES, sets, centres), sd, fits, sizes, rng))
            models.append([marks in sets for marks in PAIRS + TRIPLES])
    return np.exp(logs - logsumexp(logs)) @ np.array(models)


def one_rate(graph):
    return betaln(1 + graph.sum(), 1 + (1 - graph).sum())


def first_two_known(graph):
    return betaln(4 + graph[:2].sum(), 3 - graph[:2].sum()) + one_rate(graph[2:])


def probabilities(table):
    return table.sort([name for name in table.columns if name.startswith("mark")])["probability"].to_numpy()


@pytest.mark.parametrize("case", ["centred", "uncentred", "triples", "known", "missing", "never together"])
def test_four_marks_match_enumeration(rng, case):
    truth = np.array([-0.8, -0.3, 0.2, -1.2, 1.2, 0.6, 0, 0.7, 0, -0.6, 2.0 * (case == "triples")])
    x = design(STATES, [*combinations(range(4), 1), *PAIRS, TRIPLES[0]], 0.4)
    values = STATES[rng.choice(16, 200, p=np.exp(x @ truth - logsumexp(x @ truth)))].T.copy()
    if case == "missing":
        values[0, :60] = values[2, 40:90] = MISSING
    if case == "never together":
        values[3] &= (1 - values[0]) & (rng.random(200) < 0.3)
    form = "uncentred" if case == "uncentred" else "centred"
    centres = (values == 1).sum(axis=1) / (values != MISSING).sum(axis=1) * (form == "centred")
    expected = enumerated(values, centres, first_two_known if case == "known" else one_rate, case == "triples", rng)
    tables = histone_net(
        Marks("four", NAMES, values, binary=True),
        NetworkSettings(form=form, prior_sd=1.5, triples=case == "triples"),
        Sampling(chains=1, iterations=10_000, burn_in=100),
        known_edges=[("a", "b"), ("C", "a")] if case == "known" else (),
    ).tables
    assert ((expected > 0.15) & (expected < 0.85)).sum() >= 2
    assert probabilities(tables["edges"]) == pytest.approx(expected[:6], abs=0.02)
    if case == "triples":
        assert probabilities(tables["triples"]) == pytest.approx(expected[6:], abs=0.02)


@pytest.mark.parametrize("kind", [BlockModel, MixedMembership])
def test_block_priors_give_their_exact_posterior(rng, kind):
    """Given a graph, against weighted draws from the prior."""
    edges, n = np.array([1, 1, 0, 1, 0, 0], bool), 200_000
    first, second = np.array(PAIRS).T
    if kind is BlockModel:
        own = (rng.random((n, 4)) < rng.random((n, 1))).astype(int)
        ends = own[:, first], own[:, second]
    else:
        shares = rng.beta(0.3, 0.3, (n, 4))
        ends = [(rng.random((n, 6)) < shares[:, marks]).astype(int) for marks in (first, second)]
    rates = np.take_along_axis(rng.random((n, 3)), ends[0] + ends[1], axis=1)
    weights = np.where(edges, rates, 1 - rates).prod(axis=1)
    prior, seen = kind(4, 2, rng), []
    for _ in range(20_000):
        probabilities = expit(prior.update(edges, rng))
        seen.append([*probabilities, *(prior.roles[first, second] == prior.roles[second, first])])
    expected = weights @ np.column_stack([rates, ends[0] == ends[1]]) / weights.sum()
    assert np.mean(seen, axis=0) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("move", ["one mark", "all marks"])
def test_moves_on_counts_keep_the_joint_distribution(rng, move):
    """Parameters, states and counts are drawn from the model. Moves must leave every mean as it was."""
    n, runs, centres = 25, 1200, np.array([0.3, 0.5, 0.6])
    terms, states3 = Terms(centres, 1.0), np.arange(8)[:, None] >> np.arange(3) & 1
    constant = ExactConstant(terms, n)
    expansion = constant.expand(np.zeros(6), rng)
    to_plain = np.linalg.inv(np.array([terms.centred(row) for row in np.eye(6)]).T)
    exposure, changes, moved = np.exp(rng.normal(0, 0.3, n)), [], 0
    for emission in prior_emissions(rng, 3 * runs).reshape(runs, 3, 4):
        active = np.append(np.ones(3, bool), rng.random(3) < 0.6)
        beta = rng.normal(0, [3, 3, 3, 1, 1, 1]) * active
        log_weights = design(states3, terms.sets, centres) @ beta
        states = rng.choice(8, n, p=np.exp(log_weights - logsumexp(log_weights)))
        mean, size = (np.exp(np.take_along_axis(emission, states3[states].T + k, axis=1)) for k in (0, 2))
        counts = rng.negative_binomial(size, size / (size + mean * exposure)).astype(float)
        codes = np.tile(np.arange(n, dtype=np.int32), (3, 1))
        observed = Observed(False, np.zeros(0, np.int64), codes, list(counts), [exposure] * 3)
        field, hidden = Field(constant, expansion, rng), latent.CountStates(observed, states, emission, rng)
        field.theta, field.active = to_plain @ beta * active, active

        def features(field=field, hidden=hidden, counts=counts):
            beta, on = terms.centred(field.theta), states3[hidden.states].T
            z = (hidden.emission - latent.EMISSION_MEAN) / latent.EMISSION_SD
            misfit = np.abs(np.log1p(counts) - np.log1p(np.exp(np.take_along_axis(hidden.emission, on, axis=1))))
            fit = np.abs(on.mean(axis=1) - expit(beta[:3])).sum()
            return np.array([*z.sum(0), *(z**2).sum(0), *beta, *beta**2, on.sum(), misfit.sum(), fit])

        before, collapsed = features(), CollapsedPosterior(observed, terms)
        collapsed.precision = 12 * np.eye(18)
        for _ in range(2):
            if move == "one mark":
                hidden.update(field, terms.count(hidden.states))
            else:
                collapsed.update(field, hidden, rng)
        changes.append(features() - before)
        moved += (hidden.emission != emission).any()
    assert moved > runs / 10
    assert np.abs(np.mean(changes, axis=0) / np.std(changes, axis=0) * np.sqrt(runs)).max() < 3.5


def test_monte_carlo_constant_agrees_with_the_exact_one_on_twelve_marks():
    table = simulate_marks(NetworkDesign(12, 4000, strength=0.4)).tables["binary"]
    marks = Marks("twelve", tuple(table.columns), table.to_numpy().T, binary=True)
    exact, estimated = (
        histone_net(marks, NetworkSettings(constant=constant), Sampling(chains=1, iterations=4000, burn_in=100))
        for constant in ("exact", "monte-carlo")
    )
    first, second = (result.tables["edges"].sort("mark1", "mark2") for result in (exact, estimated))
    assert first["probability"].is_between(0.1, 0.9).sum() >= 3
    assert second["probability"].to_numpy() == pytest.approx(first["probability"].to_numpy(), abs=0.05)
    assert second["beta"].to_numpy() == pytest.approx(first["beta"].to_numpy(), abs=0.02)
    assert second["sd"].to_numpy() == pytest.approx(first["sd"].to_numpy(), abs=0.01)
    assert not estimated.failures and "approximate" in " ".join(estimated.warnings)
    assert "approximate" not in " ".join(exact.warnings)


def test_the_two_constants_agree_on_counts():
    """A bare expansion runs away here, to a complete graph."""
    table = simulate_marks(NetworkDesign(12, 1000, strength=0.6)).tables["counts"]
    marks = Marks("twelve", tuple(table.columns), table.to_numpy().T)
    first, second = (
        histone_net(marks, NetworkSettings(constant=constant), Sampling(chains=1, iterations=500, burn_in=50))
        .tables["edges"]
        .sort("mark1", "mark2")
        for constant in ("exact", "monte-carlo")
    )
    assert (second["probability"] - first["probability"]).abs().max() < 0.1
    assert second["beta"].to_numpy() == pytest.approx(first["beta"].to_numpy(), abs=0.07)


def test_a_simulated_pair_has_its_stated_odds_ratio():
    tables = simulate_marks(NetworkDesign(2, 50_000, degree=1)).tables
    cells = np.bincount(tables["binary"].to_numpy() @ [2, 1])
    assert np.log(cells) @ [1, -1, -1, 1] == pytest.approx(tables["truth"]["beta"][0], abs=4 * (1 / cells).sum() ** 0.5)
