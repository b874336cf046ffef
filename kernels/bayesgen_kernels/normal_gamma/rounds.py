"""All of a round's moves under a normal likelihood, in one call: passing a generator costs as much as a move."""

from numpy.random import Generator

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit
from bayesgen_kernels.normal_gamma.effects import draw_effects
from bayesgen_kernels.normal_gamma.prior import update_hyper
from bayesgen_kernels.normal_gamma.variances import relocate, sweep


@jit
def one_round(
    rng: Generator, effects: Floats, variances: Floats, gram: Floats, products: Floats, precision: float,
    hyper: Floats, kinds: Ints, shares: Floats, floor: float, sizes: Ints, mean_shapes: Floats,
) -> None:  # fmt: skip
    """Update the variances, their places, the effects and the prior's parameters once each, in place."""
    sweep(rng, variances, gram, products, precision, hyper, kinds, shares, floor)
    relocate(rng, variances, gram, products, precision, hyper, kinds, shares, floor)
    draw_effects(rng, effects, variances, gram, products, precision)
    update_hyper(rng, hyper, variances, kinds, shares, floor, sizes, mean_shapes)
