"""Counter-based random variates in single precision, for kernels that draw millions at a time.

A variate is a pure function of a `key`, which seeds the SplitMix64 generator, and an index into that generator's
sequence. So a loop over indices vectorises. Callers take a fresh key from their numpy generator for each kernel call,
with `new_key`.
"""

import math

import numpy as np
from numpy import float32, int32, uint64

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.jit import jit_borrowing, jit_inline

STREAM = 1 << 40
"""A variate that needs more random numbers, as after a rejection, takes them at its index plus multiples of this."""


def new_key(rng: np.random.Generator) -> int:
    """Draw a 63-bit key for one kernel call."""
    return int(rng.bit_generator.random_raw()) >> 1


@jit_inline
def bits(key: int | uint64, index: int) -> uint64:
    """Give the 64 random bits at `index` of the SplitMix64 sequence whose seed is `key`."""
    z = uint64(key) + uint64(index) * uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return z ^ (z >> uint64(31))


@jit_inline
def _uniform_pair(key: int, index: int) -> tuple[float32, float32]:
    """Draw two independent uniform variates in (0, 1], which are finely spaced near 0."""
    z = bits(key, index)
    first, second = float32(int32(z >> uint64(33))), float32(int32(z & uint64(0x7FFFFFFF)))
    return (first + float32(0.5)) * float32(2.0**-31), (second + float32(0.5)) * float32(2.0**-31)


@jit_inline
def uniform(key: int, index: int) -> float32:
    """Draw a uniform variate in (0, 1]."""
    return _uniform_pair(key, index)[0]


@jit_inline
def exponential(key: int, index: int) -> float32:
    """Draw an exponential variate of rate 1. Both tails are resolved to a probability of about 1e-9."""
    # Single precision is finest near 0, so u is a tail probability of at most 1/2, and `side` chooses the tail.
    u, side = _uniform_pair(key, index)
    u *= float32(0.5)
    upper = side < float32(0.5)
    # This Taylor series of -log(1 - u) serves for small u, whose digits 1 - u would lose.
    series = u * (float32(1) + u * (float32(1 / 2) + u * (float32(1 / 3) + u * float32(1 / 4))))
    value = -elementary.log(u if upper else float32(1) - u)
    return value if upper or u > float32(0.02) else series


@jit_inline
def gumbel(key: int, index: int) -> float32:
    """Draw a standard Gumbel variate, as the Gumbel-max method of choosing a category needs."""
    return -elementary.log(exponential(key, index))


@jit_inline
def normal(key: int, index: int) -> float32:
    """Draw a standard normal variate by the Box-Muller transform."""
    for_radius, for_angle = _uniform_pair(key, index)
    radius = np.sqrt(float32(-2) * elementary.log(for_radius))
    return radius * elementary.sin((for_angle - float32(0.5)) * float32(math.pi))


@jit_inline
def _try_gamma(key: int, index: int, shape: float32) -> float32:
    """Try once to draw a gamma variate by Marsaglia and Tsang's (2000) method. A rejection gives -1."""
    d = shape - float32(1 / 3)
    x = normal(key, index)
    root = float32(1) + x / np.sqrt(float32(9) * d)
    v = max(root * root * root, float32(1e-30))
    bound = float32(0.5) * x * x + d * (float32(1) - v + elementary.log(v))
    return d * v if elementary.log(uniform(key, index + STREAM)) < bound else float32(-1)


@jit_borrowing
def gamma_in_place(key: int, shapes: Singles) -> None:
    """Replace each shape, which is at least 1, by a gamma variate of rate 1."""
    # The first loop tries each shape once, and marks a rejection by negating the shape. The second retries those.
    for i in range(shapes.size):
        value = _try_gamma(key, i, shapes[i])
        shapes[i] = value if value > 0 else -shapes[i]
    for i in range(shapes.size):
        attempt = 0
        while shapes[i] < 0:
            attempt += 2  # Each try uses two streams: one for its normal variate, and one for its uniform.
            value = _try_gamma(key, i + attempt * STREAM, -shapes[i])
            shapes[i] = value if value > 0 else shapes[i]


@jit_inline
def _normal_above(key: int, index: int, lower_bound: float32) -> float32:
    """Draw a standard normal variate truncated to values above `lower_bound`.

    This uses plain rejection where most draws pass (a bound below -0.4), and otherwise Robert's (1995) exponential
    proposal, which stays efficient far in the tail.
    """
    rate = float32(0.5) * (lower_bound + np.sqrt(lower_bound * lower_bound + float32(4)))
    value, rejected = lower_bound, True
    while rejected:
        if lower_bound < float32(-0.4):
            value = normal(key, index)
            rejected = bool(value <= lower_bound)
        else:
            value = lower_bound + exponential(key, index) / rate
            # Written so that NaN ends the loop.
            rejected = np.square(value - rate) > float32(2) * exponential(key, index + STREAM)
        index += 2 * STREAM
    return value


@jit_borrowing
def signed_normal(key: int, means: Singles, signs: Singles, out: Singles) -> None:
    """Fill `out` with draws of N(mean, 1), each truncated at zero to have its sign (±1). A sign of 0 gives 0.

    These are the liabilities of a probit model, given each sample's case status.
    """
    for i in range(out.size):
        out[i] = 0 if signs[i] == 0 else means[i] + signs[i] * _normal_above(key, i, -signs[i] * means[i])
