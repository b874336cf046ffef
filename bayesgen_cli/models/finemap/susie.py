"""SuSiE (Wang et al. 2020; Zou et al. 2022): several causal variants in a locus, each with a credible set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, VARIANT_SCHEMA
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.finemap.locus import Individuals, JointLikelihood, Locus
from bayesgen_cli.models.finemap.method import CredibleSet, FinemapJob, LocusFit, Method
from bayesgen_cli.models.finemap.regions import z_threshold
from bayesgen_cli.models.finemap.sets import log_prior, purity, smallest_set
from bayesgen_cli.models.finemap.settings import DEFAULT_EFFECTS, DEFAULT_PURITY, MAX_GROWN_EFFECTS, require_between
from bayesgen_cli.models.finemap.single import TAILS
from bayesgen_cli.models.finemap.susie_fit import MAX_ITERATIONS, SingleEffect, SumOfEffects, fit_single_effects
from bayesgen_kernels.arrays import Floats

_MIN_TESTED_EVIDENCE = 8.0
"""For a binary trait, a signal is retested by logistic regression if twice its log Bayes factor is above this."""
_SURE_CHI_SQUARE = 30.0
"""It is kept if its likelihood-ratio chi-square is above half of that evidence, or above this, which is p = 4e-8."""
_POSITIVE_EVIDENCE = np.log(3)
"""An effect with no credible set still counts as used if its log Bayes factor is above this."""
_SIGNALS_SCHEMA = pl.Schema(
    {"locus": pl.String(), "credible_set": pl.Int64()}
    | {name: VARIANT_SCHEMA[name] for name in VARIANT_COLUMNS}
    | {"log10_bf": pl.Float64()}
)


def _interval(pip: Floats, mean: Floats, variance: Floats) -> Floats:
    """Return 95% limits for a spike at 0 beside a normal slab of weight `pip`, from their joint mean and variance."""
    limits = np.zeros((2, pip.size))
    if (rows := np.flatnonzero(pip > TAILS[0])).size:
        from scipy.special import ndtri

        pip, slab_mean = pip[rows], mean[rows] / pip[rows]
        slab_sd = np.sqrt(np.maximum((variance[rows] + mean[rows] ** 2) / pip - slab_mean**2, 0))
        # Each end is in the slab's tail on its own side of 0, or else in its tail on the other side, or else is 0.
        tail_offset = slab_sd * ndtri(TAILS[0] / pip)
        opposite_offset = slab_sd * ndtri(np.minimum(TAILS[1] / pip, 1 - 1e-16))
        opposite_offset[pip <= TAILS[1]] = np.inf
        lower, upper = slab_mean + tail_offset, slab_mean - tail_offset
        limits[0, rows] = np.where(lower < 0, lower, np.maximum(slab_mean - opposite_offset, 0))
        limits[1, rows] = np.where(upper > 0, upper, np.minimum(slab_mean + opposite_offset, 0))
    return limits


def _columns(effects: list[SingleEffect], scale: Floats) -> dict[str, Floats]:
    """Combine the single effects into each variant's PIP, Bayes factor and posterior effect per allele."""
    mean, variance, pip, max_alpha, log_bf = np.zeros((5, scale.size))
    p_excluded = np.ones(scale.size)
    for effect in effects:
        mean += effect.alpha * effect.mean
        variance += effect.alpha * (effect.variance + (1 - effect.alpha) * effect.mean**2)
        # A variant reports the Bayes factor of the single effect in which it is most probable.
        log_bf = np.where(effect.alpha >= max_alpha, effect.log_bf, log_bf)
        max_alpha = np.maximum(max_alpha, effect.alpha)
        pip += p_excluded * effect.alpha
        p_excluded *= 1 - effect.alpha
    pip = np.minimum(pip, 1)
    lower, upper = _interval(pip, mean, variance) * scale
    columns = {"beta": mean * scale, "sd": np.sqrt(variance) * scale, "lower": lower, "upper": upper}
    return columns | {"log10_bf": log_bf / np.log(10), "pip": pip}


def _signal_tables(locus: Locus, sets: list[CredibleSet]) -> dict[str, pl.DataFrame]:
    """Make the locus's rows of `signals`, which give every variant's Bayes factor for each credible set's signal."""
    variants = locus.variants.select(VARIANT_COLUMNS)
    signals = [
        variants.with_columns(
            credible_set=pl.lit(number, pl.Int64), log10_bf=pl.Series(credible_set.variant_log_bfs) / np.log(10)
        )
        for number, credible_set in enumerate(sets, 1)
    ]
    return {"signals": pl.concat(signals)} if signals else {}


def _prune_by_logistic_lrt(effects: list[SingleEffect], individuals: Individuals) -> list[SingleEffect]:
    """Keep the effects whose lead variants pass a logistic likelihood-ratio test, weakest first, given the others.

    Beside a huge effect, the normal approximation to the logistic likelihood gives false ones.
    """
    from bayesgen_cli.lmm.glm import fit_logistic

    leads = [int(effect.alpha.argmax()) for effect in effects]
    evidence_at = dict[int, float]()
    for lead, effect in zip(leads, effects, strict=True):
        evidence_at[lead] = max(evidence_at.get(lead, 0), 2 * effect.log_bf[lead])
    tested = sorted(
        (lead for lead in evidence_at if evidence_at[lead] > _MIN_TESTED_EVIDENCE), key=evidence_at.__getitem__
    )
    if len(tested) < 2:
        return effects
    counts, kept = individuals.take(np.array(tested)).counts(), np.ones(len(tested), bool)

    def deviance() -> float:
        return fit_logistic(individuals.y, np.hstack([individuals.design, counts[:, kept]]))[1]

    current_deviance = deviance()
    for number, lead in enumerate(tested[:-1]):
        kept[number] = False
        reduced_deviance = deviance()
        if reduced_deviance - current_deviance > min(evidence_at[lead] / 2, _SURE_CHI_SQUARE):
            kept[number] = True
        else:
            current_deviance = reduced_deviance
    return [effect for lead, effect in zip(leads, effects, strict=True) if lead not in np.array(tested)[~kept]]


def _fit_effects(locus: Locus, likelihood: JointLikelihood, job: FinemapJob, n_effects: int) -> SumOfEffects:
    """Fit up to `n_effects` single effects. For a binary trait with genotypes, remove those that fail a retest."""
    prior_variance = None if job.settings.prior_sd is None else np.square(job.prior_sd / likelihood.scale)
    fit = partial(
        fit_single_effects, likelihood.gram, likelihood.products, log_prior(locus), prior_variance=prior_variance
    )
    if locus.individuals is None:
        return fit(n_effects)
    if not locus.individuals.binary:
        # Only the study's own genotypes fix the residual sum of squares well enough to estimate its variance.
        return fit(n_effects, n=float(locus.n.max()))
    model = fit(n_effects)
    effects = _prune_by_logistic_lrt(model.effects, locus.individuals)
    # False effects can keep the fit from converging, so refit without room for them.
    if not model.converged and len(effects) < len(model.effects):
        model = fit(len(effects))
        effects = _prune_by_logistic_lrt(model.effects, locus.individuals)
    return replace(model, effects=effects)


@dataclass(frozen=True)
class Susie(Method):
    """Fine-mapping by the sum of single effects. Sets with any |r| under `min_abs_r` are not reported."""

    max_effects: int | None = None
    """With None, the number of effects starts at `DEFAULT_EFFECTS`, and doubles while all are used."""
    min_abs_r: float = DEFAULT_PURITY
    name = "susie"
    needs_ld = True

    def __post_init__(self) -> None:
        require_between("max_effects", self.max_effects, 0, 1001)
        if not 0 <= self.min_abs_r <= 1:
            raise SettingError(f"--min-abs-r is {self.min_abs_r:g}. Give a number from 0 to 1.")

    def _sets(self, effects: list[SingleEffect], r: Floats, coverage: float) -> list[CredibleSet]:
        """Return the distinct credible sets that are pure enough, with the strongest first."""
        sets: dict[frozenset[int], CredibleSet] = {}
        for effect in sorted(effects, key=lambda effect: -effect.evidence):
            members = smallest_set(effect.alpha, coverage)
            if effect.evidence > 0 and purity(r, members, self.min_abs_r) >= self.min_abs_r - 1e-9:
                credible_set = CredibleSet(members, effect.alpha[members], effect.evidence / np.log(10), effect.log_bf)
                sets.setdefault(frozenset(members.tolist()), credible_set)
        return list(sets.values())

    def fit(self, locus: Locus, job: FinemapJob) -> LocusFit:
        """Fit the sum of single effects, and make a credible set of each effect that is pure enough."""
        likelihood = locus.likelihood()
        return self.fit_and_summarise(locus, job, partial(_fit_effects, locus, likelihood, job), likelihood.scale)

    def fit_and_summarise(
        self, locus: Locus, job: FinemapJob, fit_effects: Callable[[int], SumOfEffects], scale: Floats
    ) -> LocusFit:
        """Call `fit_effects` with as many effects as the locus needs. `scale` turns them into effects per allele."""
        assert locus.r is not None
        limit = min(self.max_effects or MAX_GROWN_EFFECTS, locus.z.size)
        n_effects = min(self.max_effects or DEFAULT_EFFECTS, limit)
        while True:
            model = fit_effects(n_effects)
            sets = self._sets(model.effects, locus.r, job.settings.coverage)
            n_supported = sum(effect.evidence > _POSITIVE_EVIDENCE for effect in model.effects)
            all_used = n_effects in (len(sets), n_supported)
            if not (all_used and model.converged and n_effects < limit):
                break
            n_effects = min(2 * n_effects, limit)
        failures, warnings = [], []
        if not model.converged:
            failures.append(
                f"SuSiE had not converged after {MAX_ITERATIONS} iterations. Check that the LD fits the study, or "
                "lower --max-effects."
            )
        elif locus.individuals is None and model.explained > 1.05 * locus.n.max():
            failures.append(
                "the effects explain more than all of the trait. Check --n, and that the LD fits the study."
            )
        if all_used and 1 < n_effects == limit < locus.z.size:
            warnings.append(f"all {n_effects} effects are used, so there may be more signals. Raise --max-effects.")
        if not sets and np.abs(locus.z).max() > z_threshold(job.settings.p_threshold):
            warnings.append(
                "it is significant, but no signal could be narrowed to variants in close LD. See the column pip, or "
                "lower --min-abs-r or --coverage."
            )
        facts = {"iterations": model.iterations}
        columns, tables = _columns(model.effects, scale), _signal_tables(locus, sets)
        return LocusFit(columns, sets, tables, {}, facts, tuple(failures), tuple(warnings))

    def tables(self, job: FinemapJob) -> Mapping[str, pl.DataFrame]:
        """Start the table `signals`, so that a run without a credible set writes it too."""
        return {"signals": pl.DataFrame(schema=_SIGNALS_SCHEMA)}

    def describe(self, job: FinemapJob) -> Methods:
        prior = "estimated prior variances" if job.settings.prior_sd is None else f"a prior SD of {job.prior_sd:.3g}"
        effects = f"up to {self.max_effects} effects"
        if self.max_effects is None:
            effects = f"{DEFAULT_EFFECTS} effects (doubled while all were used, up to {MAX_GROWN_EFFECTS})"
        return Methods(
            f"Loci were fine-mapped by SuSiE (Wang et al. 2020; Zou et al. 2022), with {effects} "
            f"and {prior}. Credible sets with any |r| under {self.min_abs_r:g} were left out.",
            ("wang2020", "zou2022"),
        )
