"""Newton's method with step-halving, for every likelihood that is maximised outside a compiled kernel.

The caller supplies the step, so the same loop serves Newton-Raphson, Fisher scoring, Gauss-Newton and BFGS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from bayesgen_kernels.arrays import Floats

State = TypeVar("State")


@dataclass(frozen=True)
class Point(Generic[State]):
    """A vector of parameters, the objective there, and what its evaluation left for computing derivatives."""

    parameters: Floats
    value: float
    state: State


@dataclass(frozen=True)
class Maximum(Point[State]):
    """The point at which `maximise` stopped."""

    decrement: float
    """The gradient times the last proposed step, which is about twice the distance in value to the true maximum."""
    converged: bool
    """Whether the decrement fell below the tolerance."""


def halve_step(
    evaluate: Callable[[Floats], tuple[float, State]],
    parameters: Floats,
    value: float,
    step: Floats,
    *,
    required_gain: float = 0.0,
    max_halvings: int = 30,
) -> Point[State] | None:
    """Try `step` from `parameters`, then half of it, and so on, and return the first point that is no worse.

    `value` is the objective at `parameters`. The whole step must raise it by `required_gain`, half the step by half
    of that, and so on (Armijo's rule). A value of NaN is never accepted. The result is None if every try fails.
    """
    for length in 0.5 ** np.arange(max_halvings):
        new_value, state = evaluate(tried := parameters + length * step)
        if new_value >= value + length * required_gain:
            return Point(tried, new_value, state)
    return None


def maximise(
    evaluate: Callable[[Floats], tuple[float, State]],
    propose: Callable[[Floats, State], tuple[Floats, Floats]],
    start: Floats,
    *,
    tolerance: float = 1e-9,
    max_steps: int = 100,
    max_halvings: int = 30,
    step_size: Callable[[Floats], float] | None = None,
    armijo: float = 0.0,
) -> Maximum[State]:
    """Maximise a smooth objective from `start` by damped Newton steps.

    `evaluate(parameters)` returns the objective, which may be -inf or NaN outside its domain, and any state that
    the derivatives need. `propose(parameters, state)` returns the gradient and the step, which is the inverse of
    the information matrix times the gradient. It is called once at each accepted point, in order, so it may keep a
    quasi-Newton approximation. It can end the search by returning a step of zeros.

    `step_size(step)` measures a step in units of the longest that is trusted, and a step above 1 is scaled down to
    that. A step is then halved until it gains at least the share `armijo` of what the gradient predicts.

    The search has converged when the gradient times the step is below `tolerance`. It also ends, unconverged, after
    `max_steps` steps or when no halving helps.
    """
    point = Point(start, *evaluate(start))
    for steps_taken in range(max_steps + 1):
        gradient, step = propose(point.parameters, point.state)
        decrement = float(gradient @ step)
        if decrement < tolerance or steps_taken == max_steps:
            break
        if step_size is not None:
            step = step / max(1.0, step_size(step))
        required_gain = armijo * float(gradient @ step)
        accepted = halve_step(
            evaluate, point.parameters, point.value, step, required_gain=required_gain, max_halvings=max_halvings
        )
        if accepted is None:
            break
        point = accepted
    return Maximum(point.parameters, point.value, point.state, decrement, decrement < tolerance)
