"""Slice sampling of one number."""

from collections.abc import Callable

from numpy.random import Generator

_MAX_SHRINKS = 200


def slice_step(log_density: Callable[[float], float], start: float, width: float, rng: Generator) -> float:
    """Take one slice-sampling step (Neal 2003), from an interval of `width` laid at random over `start`.

    The interval only shrinks, so make it a few standard deviations wide or more. Its width must not depend on `start`.
    """
    level = log_density(start) - rng.standard_exponential()
    lower = start - width * rng.random()
    upper = lower + width
    for _ in range(_MAX_SHRINKS):
        point = lower + (upper - lower) * rng.random()
        if log_density(point) > level:
            return point
        lower, upper = (point, upper) if point < start else (lower, point)
    # Reached only where the density is not finite, which the runner reports as divergence.
    return start
