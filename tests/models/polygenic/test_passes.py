"""Passes over genotypes: their sums, and that sharing, threads and streaming change no bit of a result."""

import errno
import os

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.memory import memory_limit
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.linalg import tiled_genotypes
from bayesgen_cli.models.polygenic.catalogue import MODELS
from bayesgen_cli.models.polygenic.gibbs.chain import PolygenicChain, chain_maker
from bayesgen_cli.models.polygenic.gibbs.regression import Regression
from bayesgen_cli.models.polygenic.gibbs.training import prepare_training
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_cli.models.polygenic.variational.passes import Column, sweep_together
from bayesgen_kernels.regression.mixture import Mixture, make_conditionals
from bayesgen_kernels.regression.variational import Factors
from tests.support import make_genotypes, random_counts

N, M = 4400, 300
"""These make two segments of samples, and five blocks of which the last is short."""


@pytest.fixture(autouse=True)
def small_windows_and_three_cpus(monkeypatch):
    monkeypatch.setattr(tiled_genotypes, "WINDOW_BYTES", 150_000)
    monkeypatch.setattr(tiled_genotypes, "allocated_cpus", lambda: 3)


def make_problem(rng, dosages=False, binary=False, weights=None):
    """A problem with 100 unphenotyped samples, and its weighted genotypes with the covariates projected out."""
    counts = random_counts(rng, N + 100, M, missing=0.02)
    design = np.column_stack([np.ones(N + 100), np.nan_to_num(counts[:, 5]) + rng.normal(size=N + 100)])
    y = np.nan_to_num(counts[:, ::40]) @ rng.normal(0, 0.5, 8) + rng.normal(size=N + 100)
    y = np.append(y[:N] > np.median(y) if binary else y[:N], np.full(100, np.nan))
    trait = Trait("y", y, binary, design, ("intercept", "x"), weights)
    problem = PolygenicData(make_genotypes(counts, dosages), trait).make_problem(np.arange(N), False, 1)
    root = np.sqrt(np.ones(N) if weights is None else weights[:N] / weights[:N].mean())[:, None]
    centred = (np.rint(np.where(np.isnan(counts), problem.mean, counts)[:N] * 127) / 127 - problem.mean) * root
    basis = np.linalg.qr(design[:N] * root).Q
    return problem, centred - basis @ (basis.T @ centred)


def ridge_column(training, variance, rough=False):
    ones = np.ones(M, np.float32)
    prior = Mixture(np.float32([variance]), np.zeros((1, 1), np.float32), np.zeros(M, np.int32), ones, ones)
    factors = Factors(prior, training.design.squares, 0 * ones, np.float32(1), np.float32(0))
    return Column(factors, 0 * ones, training.response.copy(), rough)


@pytest.mark.parametrize("heaviest", [None, 2, 30])
def test_sweeps_converge_to_the_ridge_regression(rng, heaviest):
    weights = heaviest and np.append(heaviest, rng.uniform(0.5, 2, N + 99))
    problem, x = make_problem(rng, weights=weights)
    training = prepare_training(problem, 1)
    squares = np.square(x).sum(axis=0)
    np.testing.assert_allclose(training.design.gram[64:128], x[:, 64:128].T @ x[:, 64:128], atol=1e-3 * squares.mean())

    columns = [ridge_column(training, 1e-3, rough) for rough in (False, True)]
    for _ in range(15):
        sweep_together(training, columns, 1)
    y = (training.response * np.sqrt(training.design.weights))[training.slots]
    expected = np.linalg.solve(x.T @ x + 1e3 * np.eye(M), x.T @ y)
    for column, tolerance in zip(columns, (0.004, 0.1), strict=True):
        np.testing.assert_allclose(column.means * np.sqrt(squares), expected * np.sqrt(squares), atol=tolerance)
        fitted = training.genotypes.times(column.means[None], passes=2)[0]
        np.testing.assert_allclose((column.residual + fitted - training.response)[training.slots], 0, atol=1e-3)


def test_a_very_heavy_record_leaves_the_others_their_precision(rng):
    problem, x = make_problem(rng, weights=np.append(1e4, np.ones(N + 99)))
    training = prepare_training(problem, 1)
    column = ridge_column(training, 0)
    sweep_together(training, [column], 1)
    y = (training.response * np.sqrt(training.design.weights))[training.slots]
    np.testing.assert_allclose(column.factors.cavity_rhs, y @ x, atol=0.1)


@pytest.mark.parametrize("dosages", [False, True])
def test_a_fit_is_the_same_alone_as_with_others_on_threads_from_a_file(rng, dosages):
    problem, _ = make_problem(rng, dosages)
    held, streamed = prepare_training(problem, 1), prepare_training(problem, 3, max_bytes=0)
    assert streamed.genotypes.streamed and not held.genotypes.streamed
    alone, together = ([ridge_column(held, 10.0**-k, rough=k % 2 == 1) for k in range(7)] for _ in range(2))
    for _ in range(2):
        sweep_together(streamed, together, 3)
        for column in alone:
            sweep_together(held, [column], 1)
    for first, second in zip(alone, together, strict=True):
        np.testing.assert_array_equal(first.means, second.means)
        np.testing.assert_array_equal(first.residual, second.residual)


@pytest.mark.parametrize(("model", "binary"), [("bayescpi", False), ("bayesr", True), ("bslmm", False)])
def test_a_chain_is_the_same_alone_as_with_others_on_threads_from_a_file(rng, model, binary):
    problem, _ = make_problem(rng, binary=binary)

    def chains(max_bytes):
        make_chain = chain_maker(MODELS[model], problem, prepare_training(problem, 1, max_bytes), Settings())
        return [make_chain(np.random.default_rng(seed)) for seed in np.random.SeedSequence(1).spawn(3)]

    alone, together = chains(None), chains(0)
    for _ in range(18):
        assert PolygenicChain.step_together(together, True, 3) == [chain.step(True) for chain in alone]
    assert alone[2].other_sums.any()
    np.testing.assert_array_equal(alone[2].other_sums, together[2].other_sums)


def test_screening_by_one_digit_changes_no_draw(rng, monkeypatch):
    problem, _ = make_problem(rng)
    training, ones = prepare_training(problem, 1), np.ones(M, np.float32)
    mixture = Mixture(np.array([0, 0.002]), np.log(np.float32([[0.9], [0.1]])), np.zeros(M, np.int32), ones, ones)
    screened, plain = (Regression(training, 0.5, np.random.default_rng(0)) for _ in range(2))
    monkeypatch.setattr(plain, "can_be_screened", lambda _: False)
    first, second = make_conditionals(2, M), make_conditionals(2, M)
    for seed in range(300):
        plain.restore({name: np.asarray(value) for name, value in screened.state().items()})
        screened.sweep(mixture, first, np.random.default_rng(seed))
        plain.sweep(mixture, second, np.random.default_rng(seed))
        np.testing.assert_allclose(screened.effects, plain.effects, atol=1e-5)
    assert 0.003 < np.std((first.rhs - second.rhs) / np.sqrt(training.design.squares)) < 0.03


def test_a_full_disk_is_found_before_any_genotype_is_read(rng, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EDQUOT, "")

    monkeypatch.setattr(os, "posix_fallocate", refuse, raising=False)
    genotypes = make_genotypes(random_counts(rng, 9, 9))
    assert not tiled_genotypes.TiledGenotypes(genotypes, np.ones(9), 1, max_bytes=0).streamed
    with memory_limit(0.1), pytest.raises(InputError, match=r"has no room for their .* GB. Set TMPDIR"):
        tiled_genotypes.TiledGenotypes(genotypes, np.ones(9), 1)


def test_max_memory_streams_the_genotypes_and_changes_no_result(bayesgen, tmp_path, monkeypatch):
    files, tile_file = [], tiled_genotypes.TileFile
    monkeypatch.setattr(tiled_genotypes, "TileFile", lambda *given: files.append(given) or tile_file(*given))
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "polygenic", "--samples", 300, "--variants", 500, "--unphenotyped", 0.1, "--out", "sim")
    fit = "polygenic", "--geno", "sim", "--iterations", 20
    streamed = bayesgen(*fit, "--max-memory", 0.1, status=3).stdout
    assert len(files) == 2
    assert bayesgen(*fit, status=3).stdout == streamed and len(files) == 2
