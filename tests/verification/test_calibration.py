"""`verify`: its judge's power and false alarms, a few methods at full power, and a smoke test of the rest."""

from collections import Counter
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr, ndtri

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.models.polygenic.catalogue import MODELS
from bayesgen_cli.models.polygenic.gibbs.effects import EffectState
from bayesgen_cli.models.verify import api
from bayesgen_cli.models.verify.api import FALSE_ALARM, FULL_RUN_CAP, verify
from bayesgen_cli.models.verify.case import Case, Claim, Observation, RefusedFitError, probability, rank_among_draws
from bayesgen_cli.models.verify.cases import polygenic
from bayesgen_cli.models.verify.catalogue import FAMILIES, choose_methods, find_case
from bayesgen_cli.models.verify.judge import Verdict, judge
from tests.support import quick_only, read_tsv

AT_FULL_POWER = ["polygenic:reml", "finemap:wakefield", "ldsc:h2", "meta:fixed", "abc:table"]
SMOKE_TESTED = [method for method in choose_methods([]) if method not in AT_FULL_POWER]
OTHER_PRIORS = {
    f"{family}:{model}"
    for family in ("polygenic", "polygenic-sumstats")
    for model in set(MODELS) - {"bayescpi", "bayesrs", "bayesrc", "bslmm"}
}
"""These cases share their code with those of the other priors."""
IN_A_WHOLE_RUN = FALSE_ALARM / (150 * 10)
"""The false-alarm rate of one of a method's ten checks, in a run of 150 methods."""


def errors(rng, coverage=0.95, bias=0.0, each=1, correlation=0.5, replicates=FULL_RUN_CAP):
    """Replicates by observations, in units of the stated SD. Without a bias, 95% intervals have this coverage."""
    shared, own = rng.normal(size=(replicates, 1)), rng.normal(size=(replicates, each))
    return bias + (correlation**0.5 * shared + (1 - correlation) ** 0.5 * own) * Z_95 / ndtri((1 + coverage) / 2)


def observed(z, claim="exact", columns=("rank", "covered")):
    replicate, z = np.indices(z.shape)[0].ravel(), z.ravel()
    values = {"rank": ndtr(z), "covered": abs(z) < Z_95}
    kept = {name: own if name in columns else None for name, own in values.items()}
    return pl.DataFrame({"replicate": replicate, "claim": claim} | kept)


def full_run(observations):
    """The verdict, and the replicates that it took, when they are added as a full run adds them."""
    count, each = 100, observations.height // FULL_RUN_CAP
    while True:
        verdict = judge(observations.head(count * each), IN_A_WHOLE_RUN).verdict
        if verdict is not Verdict.UNDECIDED or count == FULL_RUN_CAP:
            return verdict, count
        count = api._next_total(count)


@pytest.mark.parametrize(
    ("claim", "columns", "each", "runs"),
    [
        ("exact", ["covered"], 1, 400),
        ("approximate", ["covered"], 1, 300),
        ("approximate", ["covered"], 10, 60),
        ("exact", ["rank"], 1, 100),
        ("approximate", ["rank", "covered"], 4, 40),
    ],
)
def test_a_full_run_fails_a_coverage_of_90_percent_nine_times_in_ten(rng, claim, columns, each, runs):
    verdicts = Counter(full_run(observed(errors(rng, 0.9, each=each), claim, columns))[0] for _ in range(runs))
    assert verdicts[Verdict.FAILED] >= 0.9 * runs


@pytest.mark.parametrize("error", [{"bias": 0.3}, {"bias": -0.3}, {"coverage": 0.99}])
def test_a_full_run_fails_a_bias_or_a_posterior_that_is_too_wide(rng, error):
    assert Counter(full_run(observed(errors(rng, **error)))[0] for _ in range(50))[Verdict.FAILED] >= 45


@pytest.mark.parametrize(
    ("claim", "coverage", "each"), [("exact", 0.95, 1), ("exact", 0.95, 5), ("approximate", 0.94, 1)]
)
def test_a_full_run_soon_passes_a_right_method(rng, claim, coverage, each):
    verdicts, counts = zip(
        *(full_run(observed(errors(rng, coverage, each=each), claim)) for _ in range(60)), strict=True
    )
    assert set(verdicts) == {Verdict.PASSED}
    assert np.median(counts) < 400


@pytest.mark.parametrize(
    ("claim", "coverage", "each", "correlation"),
    [("exact", 0.95, 1, 0), ("exact", 0.95, 20, 0.5), ("exact", 0.95, 20, 0.99), ("approximate", 0.93, 5, 0.5)],
)
def test_false_alarms_keep_their_rate_however_often_the_judge_looks(rng, claim, coverage, each, correlation):
    def ever_fails():
        seen = observed(errors(rng, coverage, each=each, correlation=correlation, replicates=320), claim)
        return any(judge(seen.head(count * each), 0.05).verdict is Verdict.FAILED for count in (10, 40, 160, 320))

    assert np.mean([ever_fails() for _ in range(200)]) <= 0.05


def test_few_replicates_are_no_pass(rng):
    perfect = pl.DataFrame({"replicate": range(20), "rank": None, "covered": [True] * 19 + [False], "claim": "exact"})
    assert judge(perfect, 0.01).verdict is Verdict.UNDECIDED
    # A thousand copies of each observation say no more than one does.
    copied, once = judge(pl.concat([perfect] * 1000), 0.01), judge(perfect, 0.01)
    assert copied.verdict is Verdict.UNDECIDED
    assert (copied.p, copied.lower, copied.upper) == pytest.approx((once.p, once.lower, once.upper))


def test_a_claim_sets_what_is_allowed(rng):
    near = errors(rng, 0.94, replicates=50_000)
    assert judge(observed(near), 1e-5).verdict is Verdict.FAILED
    assert judge(observed(near, "approximate"), 1e-5).verdict is Verdict.PASSED
    always = pl.DataFrame({"replicate": range(1000), "rank": None, "covered": True})
    assert judge(always.with_columns(claim=pl.lit("at least")), 1e-5).verdict is Verdict.PASSED
    assert judge(always.with_columns(claim=pl.lit("approximate")), 1e-5).verdict is Verdict.FAILED
    assert judge(observed(np.full((50, 1), np.nan), columns=["rank"]), 1e-5).verdict is Verdict.FAILED


def with_coverage(coverage):
    return Case(lambda rng: [Observation("x", None, rng.random() < coverage, Claim.EXACT)], 100)


def test_the_three_verdicts_reach_the_table_and_the_exit_status(bayesgen, monkeypatch):
    def run(coverage, *options, status):
        monkeypatch.setitem(polygenic.CASES, "blup", with_coverage(coverage))
        outcome = bayesgen("verify", "polygenic:blup", "--threads", 1, *options, status=status)
        return read_tsv(outcome.stdout).select("verdict", "passed").row(0), outcome.stderr

    assert run(0.95, status=0)[0] == ("passed", True)
    assert run(0.88, status=3)[0] == ("failed", False)
    row, messages = run(0.95, "--quick", status=0)
    assert row == ("too few replicates", False)
    assert "only a smoke test" in messages
    monkeypatch.setattr(api, "FULL_RUN_CAP", 100)
    row, messages = run(0.9, status=3)
    assert row == ("too few replicates", False)
    assert "no verdict for x after 100 replicates" in messages


def test_ties_and_probabilities_have_uniform_ranks(rng):
    tied = [rank_among_draws(rng.poisson(1), rng.poisson(1, 9), rng) for _ in range(4000)]
    stated = [probability("x", rng.random() < chance, chance, rng).rank for chance in rng.beta(0.3, 1, 4000)]
    for ranks in (tied, stated):
        assert np.histogram(ranks, 5, (0, 1))[0] == pytest.approx(800, abs=110)


def test_every_command_and_prior_has_a_case():
    methods = choose_methods([])
    assert {method.partition(":")[0] for method in methods} == set(FAMILIES)
    assert {f"{family}:{model}" for family in ("polygenic", "polygenic-sumstats") for model in MODELS} <= set(methods)


@pytest.mark.parametrize("method", [*AT_FULL_POWER, pytest.param("polygenic:blup", marks=pytest.mark.slow)])
def test_calibration_at_full_power(method):
    assert set(verify([method], false_alarm=1e-3).tables["calibration"]["verdict"]) == {"passed"}


@pytest.mark.parametrize("method", quick_only(SMOKE_TESTED, *(set(SMOKE_TESTED) - OTHER_PRIORS)))
def test_smoke_test_sees_most_intervals_cover_the_truth(method, rng):
    """So few fits show only that the case runs, and that the method is not wrong throughout."""
    observations = []
    # A case may give only one observation for each fit, and a fit may be refused.
    for _ in range(20):
        with suppress(RefusedFitError):
            observations += find_case(method).replicate(rng)
        if len(observations) >= 5:
            break
    covered = [0.025 < own.rank < 0.975 if own.covered is None else own.covered for own in observations]
    assert len(covered) >= 5 and np.mean(covered) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("method", SMOKE_TESTED)
def test_smoke_test_finds_no_gross_error(method):
    assert verify([method], quick=True, false_alarm=1e-4).failures == ()


def test_a_wrong_sampler_ends_with_status_3(bayesgen, monkeypatch, tmp_path):
    draw = EffectState.draw_residual_variance
    monkeypatch.setattr(EffectState, "draw_residual_variance", lambda own, squares, rng: draw(own, 1.3 * squares, rng))
    arguments = "verify", "polygenic:blup", "--replicates", 20, "--threads", 1, "--out", tmp_path / "v"
    assert "polygenic:blup is not calibrated for residual_variance" in bayesgen(*arguments, status=3).stderr
    bayesgen("report", tmp_path / "v")
    assert (tmp_path / "v.html").read_text().count("<img") == 2


def test_fits_that_all_fail_are_no_pass(bayesgen, monkeypatch):
    def refuse(rng):
        raise RefusedFitError

    monkeypatch.setitem(polygenic.CASES, "blup", Case(refuse, 10))
    assert "10 of the 10 fits" in bayesgen("verify", "polygenic:blup", "--threads", 1, status=3).stderr


def test_processes_and_shards_change_nothing(bayesgen, tmp_path):
    arguments = "verify", "polygenic:reml", "--replicates", 25
    alone = bayesgen(*arguments, "--threads", 1).stdout
    assert read_tsv(alone)["replicates"].to_list() == [25] * 6
    assert bayesgen(*arguments, "--threads", 2).stdout == alone
    for shard in ("1/2", "2/2"):
        bayesgen(*arguments, "--threads", 1, "--shard", shard, "--out", tmp_path / "v")
    bayesgen("merge", tmp_path / "v")
    assert (tmp_path / "v.calibration.tsv").read_text() == alone


@pytest.mark.slow
def test_processes_and_shards_do_not_change_when_a_full_run_stops(bayesgen, tmp_path):
    arguments = "verify", "finemap:laplace-rate", "ldsc:cell-types"
    alone = bayesgen(*arguments, "--threads", 1).stdout
    assert read_tsv(alone)["replicates"].max() > 200
    for shard, threads in (("1/3", 2), ("2/3", 1), ("3/3", 1)):
        bayesgen(*arguments, "--threads", threads, "--shard", shard, "--out", tmp_path / "v")
    bayesgen("merge", tmp_path / "v")
    assert (tmp_path / "v.calibration.tsv").read_text() == alone


def test_methods_are_named_in_three_ways(bayesgen):
    assert bayesgen("verify", "--list", "LASSO").stdout.split() == ["polygenic:lasso", "polygenic-sumstats:lasso"]
    assert "polygenic:bayesa" in bayesgen("verify", "polygenic:nothing", status=2).stderr
    assert "--replicates is 3" in bayesgen("verify", "--replicates", 3, status=2).stderr
