"""Priors, written as text such as `normal(3, sqrt(sigma2))`.

A prior is a map from independent standard normals, the *latent* values, to parameters. Samplers and regressions work
on those, where there are no bounds and the density is always the same.
"""

import ast
import graphlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_kernels.arrays import Floats

_RESERVED = {"weight", "distance", "model", "chain", "rng", "seed"}
_FUNCTIONS = {"sqrt": np.sqrt, "exp": np.exp, "log": np.log, "log10": np.log10}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
_MAX_TEXT_LENGTH = 500
"""A prior with more characters than this is refused before it is parsed."""


def normal_cdf(z: Floats) -> Floats:
    """Give Φ(z), which turns a latent value into a quantile of its prior."""
    from scipy.special import ndtr

    return ndtr(z)


def _uniform(z: Floats, low: Any, high: Any) -> Floats:
    """Map standard normal values to a uniform distribution, through its quantile function."""
    return low + (high - low) * normal_cdf(z)


def _gamma(z: Floats, shape: Any, rate: Any) -> Floats:
    """Map standard normal values to a gamma distribution, through its quantile function."""
    from scipy.special import gammaincinv

    return gammaincinv(shape, np.minimum(normal_cdf(z), 1 - 1e-16)) / rate


def _beta(z: Floats, a: Any, b: Any) -> Floats:
    """Map standard normal values to a beta distribution, through its quantile function."""
    from scipy.special import betaincinv

    return betaincinv(a, b, normal_cdf(z))


def _truncated_normal(z: Floats, mean: Any, sd: Any, low: Any, high: Any) -> Floats:
    """Map standard normal values to a normal distribution that is truncated to [`low`, `high`]."""
    from scipy.special import ndtri

    side = np.where(low > mean, -1, 1)  # An upper tail is reflected, since Φ is more precise near 0 than near 1.
    probability = _uniform(z, normal_cdf(side * (low - mean) / sd), normal_cdf(side * (high - mean) / sd))
    return np.clip(mean + side * sd * ndtri(probability), low, high)


@dataclass(frozen=True)
class PriorFamily:
    """A family of prior distributions.

    `quantile(z, *arguments)` maps standard normals to it. `is_valid(*arguments)` tests the condition on its arguments,
    which `rule` states for messages.
    """

    arguments: str
    quantile: Callable[..., Floats]
    rule: str
    is_valid: Callable[..., Any]


def _positive(*arguments: Any) -> Any:
    """Tell whether a distribution's first and last arguments are both positive."""
    return np.minimum(arguments[0], arguments[-1]) > 0


FAMILIES = {
    "uniform": PriorFamily("low, high", _uniform, "low < high", np.less),
    "log_uniform": PriorFamily(
        "low, high",
        lambda z, low, high: np.exp(_uniform(z, np.log(low), np.log(high))),
        "0 < low < high",
        lambda low, high: (low > 0) & (low < high),
    ),
    "integer": PriorFamily(
        "low, high",
        lambda z, low, high: np.minimum(np.floor(_uniform(z, low, high + 1)), high),
        "whole numbers low <= high",
        lambda low, high: (low <= high) & (low % 1 == 0) & (high % 1 == 0),
    ),
    "normal": PriorFamily("mean, sd", lambda z, mean, sd: mean + sd * z, "sd > 0", lambda _, sd: sd > 0),
    "log_normal": PriorFamily("mean, sd", lambda z, mean, sd: np.exp(mean + sd * z), "sd > 0", lambda _, sd: sd > 0),
    "truncated_normal": PriorFamily(
        "mean, sd, low, high", _truncated_normal, "sd > 0 and low < high", lambda _, sd, a, b: (sd > 0) & (a < b)
    ),
    "exponential": PriorFamily("rate", lambda z, rate: _gamma(z, 1.0, rate), "rate > 0", _positive),
    "gamma": PriorFamily("shape, rate", _gamma, "both above 0", _positive),
    "inverse_gamma": PriorFamily("shape, scale", lambda z, a, b: 1 / _gamma(-z, a, b), "both above 0", _positive),
    "beta": PriorFamily("a, b", _beta, "both above 0", _positive),
}
_SPELLINGS = {name.replace("_", ""): name for name in FAMILIES}


class LatentPrior(Protocol):
    """A prior as a map from latent values to parameters, which is all that is needed once the draws are made.

    `names` lists all parameters, and `varying` those that are not constant. `transform` maps rows of latent values to
    rows of all parameters.
    """

    names: tuple[str, ...]
    drawn: tuple[str, ...]
    """The parameters that have a latent value, in its order."""
    varying: tuple[str, ...]

    def transform(self, latent: Floats) -> Floats: ...


def _evaluate(node: ast.expr, values: Mapping[str, Any]) -> Any:
    """Evaluate a formula of numbers, parameters, arithmetic and `_FUNCTIONS`. Anything else is a ValueError."""
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.Name(id=name):
            return values[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand, values)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](_evaluate(left, values), _evaluate(right, values))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate(argument, values))
    raise ValueError(ast.unparse(node))


class Prior:
    """A joint prior. Each parameter has a distribution, a number or a formula, which may use the other parameters."""

    def __init__(self, texts: Mapping[str, str | float], source: str = "--prior", capped: Collection[str] = ()) -> None:
        """Parse each parameter's prior, and order the parameters so that each follows those on which it depends.

        `capped` names the parameters whose upper limit is only a default, and not the user's belief.
        """
        self.capped = frozenset(capped)
        self.texts = {name: str(text).strip() for name, text in texts.items()}
        self.source, self.names = source, tuple(texts)
        self._parts = {name: self._parse(name) for name in self.names}
        dependencies = {name: self._dependencies(name) for name in self.names}
        try:
            self._order = tuple(graphlib.TopologicalSorter(dependencies).static_order())
        except graphlib.CycleError as error:
            raise self._error(error.args[1][0], "depends on itself. Break the circle.") from error
        self.drawn = tuple(name for name in self.names if self._parts[name][0])
        varying = set(self.drawn)
        for name in self._order:
            varying |= {name} if varying.intersection(dependencies[name]) else set()
        self.varying = tuple(name for name in self.names if name in varying)
        # Trying the prior once reports a bad formula or argument now.
        self.transform(np.zeros((1, len(self.drawn))))

    def _error(self, name: str, problem: str) -> InputError:
        """Make an error about the prior of the parameter `name`."""
        return InputError(f"{self.source}: the prior {name} = {self.texts[name][:80]!r} {problem}")

    def _parse(self, name: str) -> tuple[str | None, list[ast.expr]]:
        """Give a parameter's family and its arguments, or None and the formula if it has no distribution."""
        if not name.isidentifier() or name in _RESERVED:
            raise self._error(name, "has a name that is reserved, or is not letters, digits and _. Rename it.")
        try:
            if len(self.texts[name]) > _MAX_TEXT_LENGTH:
                raise SyntaxError
            node = ast.parse(" ".join(self.texts[name].split()).replace("^", "**"), mode="eval").body
        except (SyntaxError, ValueError) as error:
            raise self._error(name, "cannot be read. Write it like uniform(0, 10).") from error
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)) or node.func.id in _FUNCTIONS:
            return None, [node]
        if (family := _SPELLINGS.get(node.func.id.lower().replace("_", ""))) is None:
            raise self._error(name, f"is no known distribution. Choose from {', '.join(FAMILIES)}.")
        wanted = FAMILIES[family].arguments.split(", ")
        named = {word.arg: word.value for word in node.keywords}
        if len(node.args) + len(named) != len(wanted) or set(named) != set(wanted[len(node.args) :]):
            raise self._error(name, f"has the wrong arguments. Write {family}({', '.join(wanted)}).")
        return family, [*node.args, *(named[word] for word in wanted[len(node.args) :])]

    def _dependencies(self, name: str) -> list[str]:
        """List the other parameters that this one's prior depends on."""
        nodes = [node for argument in self._parts[name][1] for node in ast.walk(argument)]
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        used = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
        if unknown := [word for word in used if word not in self.names]:
            raise self._error(name, f"uses {examples(unknown)}, which is no parameter. Give it a prior or a value.")
        return used

    def transform(self, latent: Floats) -> Floats:
        """Map rows of latent standard normals, in the order of `drawn`, to parameters in the order of `names`."""
        values: dict[str, Any] = {}
        out = np.empty((len(latent), len(self.names)))
        with np.errstate(all="ignore"):
            for name in self._order:
                family, nodes = self._parts[name]
                try:
                    arguments = [_evaluate(node, values) for node in nodes]
                except (ValueError, OverflowError) as error:
                    allowed = f"numbers, parameters, + - * / ^ and {', '.join(_FUNCTIONS)}"
                    raise self._error(name, f"holds {str(error)!r}. Use only {allowed}.") from error
                if family and not FAMILIES[family].is_valid(*arguments).all():
                    raise self._error(name, f"breaks the rule of {family}: {FAMILIES[family].rule}. Correct it.")
                z = latent[:, self.drawn.index(name)] if family else None
                values[name] = FAMILIES[family].quantile(z, *arguments) if family else arguments[0]
                if not np.isfinite(values[name]).all():
                    raise self._error(name, "gives values that are not finite. Make it narrower.")
                out[:, self.names.index(name)] = values[name]
        return out

    def is_integer(self, name: str) -> bool:
        """Say whether the parameter is an integer."""
        return self._parts[name][0] == "integer" or self.texts[name].lstrip("-").isdecimal()

    def limits(self, name: str) -> tuple[bool, bool]:
        """Say whether the lower and the upper bound truncate the parameter. A bound of 0 is taken to be natural."""
        family, nodes = self._parts[name]
        if family not in ("uniform", "log_uniform"):
            return False, False
        low, high = (not (isinstance(node, ast.Constant) and node.value == 0) for node in nodes)
        return low, high
