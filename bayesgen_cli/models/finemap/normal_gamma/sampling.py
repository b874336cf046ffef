"""Choosing a locus's likelihood, and running its chains."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.chains import Posterior
from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.method import FinemapJob
from bayesgen_cli.models.finemap.normal_gamma.chain import NormalGammaChain, NormalGammaModel
from bayesgen_cli.models.finemap.normal_gamma.groups import ScoreGroups
from bayesgen_cli.models.finemap.normal_gamma.likelihoods import NormalLikelihood, linear_likelihood, summary_likelihood
from bayesgen_kernels.arrays import Floats

_MAX_PRIOR_SD_OVER_SE = 1e6
"""A prior SD of more standard errors than this is refused as being on the wrong scale."""
_NOISE_MULTIPLIERS = [4**power for power in range(10)]
"""Summary statistics are sampled with these multiples of the usual noise in z in turn, until no chain diverges."""


def effect_units(locus: Locus, prior_sd: float) -> Floats:
    """Return each effect's unit, which is the prior SD with the sign of its z.

    Every effect is then that of the allele that raises the trait, so the draws are the same whichever allele the input
    names.
    """
    assert locus.r is not None
    if prior_sd > _MAX_PRIOR_SD_OVER_SE * locus.se.min():
        raise InputError(
            f"the prior SD, {prior_sd:g}, is over a million times a standard error ({locus.se.min():g}). "
            "Give --prior-sd on the scale of the effects, and check that the trait is not a variant's own count."
        )
    return np.copysign(prior_sd, np.where(locus.z == 0, locus.r @ locus.z, locus.z))


def _likelihood(locus: Locus, units: Floats, noise_multiplier: float) -> NormalLikelihood:
    """Choose the likelihood that suits the locus's data. `noise_multiplier` applies only to summary statistics."""
    if locus.individuals and locus.individuals.binary:
        from bayesgen_cli.models.finemap.normal_gamma.logistic import logistic_likelihood

        return logistic_likelihood(locus.individuals, units)
    if locus.individuals:
        return linear_likelihood(locus, units)
    return summary_likelihood(locus, units, noise_multiplier)


def plan_locus_chains(
    locus: Locus, job: FinemapJob, units: Floats, groups: ScoreGroups, signals: float, noise_multiplier: float = 1
) -> Stages[Posterior[NormalGammaChain]]:
    """Plan the chains of one locus. Each `noise_multiplier` has its own entry in the checkpoint."""
    names = locus.variants["variant"].to_list()
    model = NormalGammaModel(_likelihood(locus, units, noise_multiplier), groups, signals, job.prior_sd, names)
    return job.plan_chains(
        locus.name + f", noise times {noise_multiplier}" * (noise_multiplier > 1), partial(NormalGammaChain, model)
    )


def sample(
    locus: Locus, job: FinemapJob, units: Floats, groups: ScoreGroups, signals: float
) -> Posterior[NormalGammaChain]:
    """Sample the posterior of the effects per allele divided by `units`.

    If the effects diverge, which only summary statistics allow, the chains start again with more noise in each z.
    """
    for noise_multiplier in _NOISE_MULTIPLIERS:
        posterior = plan_locus_chains(locus, job, units, groups, signals, noise_multiplier).run()
        if not any(chain.effects_diverged for chain in posterior.chains):
            noise = posterior.chains[0].model.likelihood.allowed_noise
            note = (
                "z and the LD agree only if huge effects cancel, so each z was allowed more noise of its own (a "
                f"variance of {noise:.2g}). Check that the LD is of the study's ancestry."
            )
            return replace(posterior, warnings=(note,) * (noise_multiplier > 1) + posterior.warnings)
    raise InputError("z does not fit the LD, and the effects diverge. Use the study's own LD, or --method susie.")
