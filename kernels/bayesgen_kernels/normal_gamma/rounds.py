"""One round of the sampler under a normal likelihood. It is one kernel, since passing in a generator is slow."""

from numpy.random import Generator

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.normal_gamma.effects import draw_effects
from bayesgen_kernels.normal_gamma.prior import update_hyper
from bayesgen_kernels.normal_gamma.variances import relocate, sweep


@jit
def one_round(
    rng: Generator, effects: Floats, variances: Floats, gram: Floats, products: Floats, precision: float,
    hyper: Floats, categories: Ints, group_priors: Floats, floor: float, sizes: Ints, mean_shapes: Floats,
) -> None:  # fmt: skip
    """Update the variances, the variants that carry them, the effects and the prior's parameters once, in place.

    The arguments of the likelihood are described in `effects.py`, and those of the prior in `prior.py`.
    """
    sweep(rng, variances, gram, products, precision, hyper, categories, group_priors, floor)
    relocate(rng, variances, gram, products, precision, hyper, categories, group_priors, floor)
    draw_effects(rng, effects, variances, gram, products, precision)
    update_hyper(rng, hyper, variances, categories, group_priors, floor, sizes, mean_shapes)
