"""REML and BLUP without a dense matrix, against the exact solver and Henderson's equations."""

from dataclasses import replace

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.glm import fit_null
from bayesgen_cli.lmm.grm import DenseGrm
from bayesgen_cli.lmm.iterative import estimate_spectra
from bayesgen_cli.models.polygenic import solver
from bayesgen_cli.models.polygenic.catalogue import find_model
from bayesgen_cli.models.polygenic.mixed import model
from bayesgen_cli.models.polygenic.mixed.blup import fit_blup
from bayesgen_cli.models.polygenic.mixed.iterative import fit_blup_iteratively
from bayesgen_cli.models.polygenic.settings import Settings
from tests.mixed_support import awkward_problem, centred, make_problem, solve_mixed_equations, summary_of
from tests.support import make_genotypes, random_counts


@pytest.mark.parametrize(("n", "m", "dosages", "method"), [(400, 700, True, "reml"), (900, 300, False, "em")])
def test_it_agrees_with_the_exact_solver(rng, n, m, dosages, method):
    problem = awkward_problem(rng, n, m, dosages)
    fit = fit_blup_iteratively(problem, method)
    found, exact = summary_of(fit), summary_of(fit_blup(problem))
    # The probes' error has an SD of about a quarter of the standard error.
    for name in ("h2", "genetic_variance", "residual_variance", "kinship_variance"):
        for figure in ("estimate", "lower", "upper"):
            assert found[name][figure] == pytest.approx(exact[name][figure], abs=0.7 * exact[name]["sd"])
        assert found[name]["sd"] == pytest.approx(exact[name]["sd"], rel=0.1)
    assert found["log_likelihood"]["estimate"] is None

    variances = found["kinship_variance"]["estimate"] / m, found["residual_variance"]["estimate"]
    mean, covariance = solve_mixed_equations(problem, *variances)
    fixed, fixed_sd = fit.summary.tail(3), np.sqrt(covariance.diagonal()[:3])
    assert fit.beta == pytest.approx(mean[3:], abs=3e-3 * np.abs(mean[3:]).max())
    assert fit.predicted == pytest.approx(np.hstack([problem.design, centred(problem)]) @ mean, abs=0.01)
    assert fixed["estimate"].to_numpy() / fixed_sd == pytest.approx(mean[:3] / fixed_sd, abs=0.01)
    assert fixed["sd"].to_numpy() == pytest.approx(fixed_sd, rel=0.01)
    assert np.isnan(fit.beta_sd).all() and np.isnan(fit.genetic_sd).all() and not fit.failures and not fit.warnings


def test_h2_at_either_bound_is_reported(rng):
    counts = random_counts(rng, 300, 40)
    x = np.column_stack([np.ones(300), counts])
    noise = rng.normal(size=300)
    unheritable = fit_blup_iteratively(make_problem(make_genotypes(counts), noise - x @ np.linalg.lstsq(x, noise)[0]))
    assert "h2 is 0" in unheritable.warnings[0] and not unheritable.beta.any()
    genetic = fit_blup_iteratively(make_problem(make_genotypes(counts), counts @ rng.normal(size=40)))
    assert "upper bound" in genetic.warnings[0] and genetic.summary["estimate"][0] > 0.98
    with pytest.raises(InputError, match="explain every variant"):
        fit_blup_iteratively(make_problem(make_genotypes(counts), noise, x))


def test_traits_share_their_probes_whose_error_the_trace_lowers(rng):
    z = rng.normal(size=(200, 400)) / 20
    z -= z.mean(axis=0)
    grm, design = DenseGrm(z @ z.T), np.ones((200, 1))
    ys = [z @ rng.normal(0, sd, 400) + rng.normal(size=200) for sd in (0.7, 2)]
    fits = [fit_null(y, design, False, None, "y") for y in ys]

    def ratios(fits, seed, trace=None):
        spectra = estimate_spectra(grm, fits, 1, SampleRandomness(seed, np.arange(200)), n_probes=2, trace=trace)
        return [spectrum.best_ratio for spectrum in spectra]

    assert ratios(fits, 0) == pytest.approx([ratios([fit], 0)[0] for fit in fits], rel=1e-6)
    plain, tilted = (np.ravel([ratios(fits[:1], seed, trace) for seed in range(20)]) for trace in (None, np.sum(z**2)))
    assert tilted.std() < 0.7 * plain.std()


def test_the_solver_is_chosen_by_size_time_and_memory(rng, monkeypatch):
    problem = awkward_problem(rng, 60, 70)

    def is_exact(name="blup", inference="reml", problem=problem, **settings):
        return solver.is_exact(find_model(name), inference, problem, Settings(**settings))

    assert is_exact() and is_exact("bslmm", "variational")
    assert not is_exact(solver="iterative") and not is_exact("blup", "variational")
    assert not is_exact("bslmm", "variational", replace(problem, binary=True))
    with pytest.raises(SettingError, match="liability"):
        is_exact("bslmm", "variational", replace(problem, binary=True), solver="exact")
    for module, name, value in [
        (model, "MAX_SIDE", 50),
        (solver, "_MAX_EXACT_SECONDS", 1),
        (solver, "allocated_bytes", lambda: 1e6),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            assert not is_exact() and is_exact(solver="exact")
