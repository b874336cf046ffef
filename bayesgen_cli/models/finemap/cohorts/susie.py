"""SuSiE for several cohorts, which share their causal variants and have correlated effects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.finemap.cohorts.shared_effect import EFFECT_CORRELATIONS, SharedEffect, SharedEffectRegression
from bayesgen_cli.models.finemap.cohorts.study import SharedLocus
from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.method import FinemapJob, LocusFit
from bayesgen_cli.models.finemap.sets import log_prior
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.finemap.susie_fit import SumOfEffects, stepwise_selection
from bayesgen_kernels.arrays import Floats


@dataclass(frozen=True)
class MultiAncestrySusie(Susie):
    """The sum of single effects, fitted to the product of the cohorts' likelihoods."""

    correlations: Sequence[float] = EFFECT_CORRELATIONS
    per_allele: bool = True
    """If not, the cohorts' effects are per SD of the allele count, and their columns are named `std_beta:NAME`."""

    def fit(self, locus: Locus, job: FinemapJob) -> LocusFit:
        """Fit the locus as `Susie` does, and add each cohort's posterior effect and z, on the locus's alleles."""
        assert isinstance(locus, SharedLocus)
        parts, likelihoods = locus.parts, [part.locus.likelihood() for part in locus.parts]
        # A row is one variant in one cohort.
        cohort = np.repeat(np.arange(len(parts)), [part.places.size for part in parts])
        variant = np.concatenate([part.places for part in parts])
        products = np.concatenate([likelihood.products for likelihood in likelihoods])
        row_scale = np.concatenate([part.sign * one.scale for part, one in zip(parts, likelihoods, strict=True)])
        inverse_se = np.array([part.cohort.unit for part in parts])[cohort] / row_scale
        scale = np.bincount(variant, inverse_se**2).astype(float) ** -0.5
        prior_variance = None if job.settings.prior_sd is None else np.square(job.prior_sd / scale)
        regression = SharedEffectRegression(
            cohort, variant, inverse_se * scale[variant], log_prior(locus), prior_variance, self.correlations
        )
        row_means = np.zeros(variant.size)

        def fit_effects(n_effects: int) -> SumOfEffects:
            """Return the fit with an entry for each variant, and keep each row's posterior mean."""
            model = stepwise_selection([likelihood.gram for likelihood in likelihoods], products, regression, n_effects)
            row_means[:] = sum(effect.alpha * effect.mean for effect in model.effects)
            pooled = [effect.pooled for effect in model.effects if isinstance(effect, SharedEffect)]
            return replace(model, effects=pooled)

        fit = self.fit_and_summarise(locus, job, fit_effects, scale)
        effects, z = dict[str, Floats](), dict[str, Floats]()
        for number, part in enumerate(parts):
            own_effects, own_z = np.full((2, locus.z.size), np.nan)
            own_effects[part.places] = (row_means * row_scale)[cohort == number]
            own_z[part.places] = part.sign * part.locus.z
            effects[f"{'beta' if self.per_allele else 'std_beta'}:{part.cohort.name}"] = own_effects + 0.0
            z[f"z:{part.cohort.name}"] = own_z
        return replace(fit, columns={**fit.columns, **effects, **z})

    def describe(self, job: FinemapJob) -> Methods:
        correlations = ", ".join(f"{correlation:g}" for correlation in self.correlations)
        return super().describe(job) + Methods(
            "The cohorts shared their causal variants, and each had its own LD. A signal's effects per allele were "
            f"multivariate normal across cohorts, with a uniform prior on the correlations {correlations}. The |r| of "
            "a pair was its largest in any cohort. A variant counted as significant if it was so in any cohort or in "
            "their fixed-effect meta-analysis."
        )
