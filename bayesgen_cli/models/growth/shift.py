"""A shift of developmental age and an age by genotype interaction, fitted together (after Sovio et al. 2011).

y = f_sex(t exp(delta g)) + g (b0 + b1 t) + cohort (c0 + c1 t) + covariates + child (u0 + u1 t) + e

Here t is age, g is the centred genotype, f is a penalised spline, and delta is the log shift per allele.

b0 and b1 are the allele's effects on the level at birth and on the slope. (u0, u1) is a child's random line. With Z the
columns 1 and standardised age, a child's visits have a covariance in proportion to V = I + Z P Z', where P is called
`relative`. `RandomSlopes` does that algebra: `moments` gives each child's Z' times some columns, `shrinkage` gives the
2 x 2 matrix A with V⁻¹ = I - Z A Z', and `weighted` multiplies by V⁻¹.

`Visits` has a row for each measurement, sorted by child. `child` numbers each row's child, `starts` gives each child's
first row, and `response` is y.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.design import Design, check_design
from bayesgen_cli.data.growth import Visits
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.linalg.newton import maximise
from bayesgen_cli.lmm.reml.random_slopes import RandomSlopes, fit_random_slopes, sandwich, standard_errors
from bayesgen_cli.models.growth import shared
from bayesgen_cli.models.growth.splines import N_SPLINES, PENALTY, SplineBasis, choose_smoothing
from bayesgen_kernels.arrays import Floats, Ints

# The fit needs this many genotyped children, and this many different ages in each sex.
_MIN_CHILDREN = 50
_MIN_AGES = 5
_BLOCK = 256
"""The number of children in a `_Block`."""
# These end the Gauss-Newton iteration.
_MAX_ITERATIONS = 60
_MAX_HALVINGS = 12
_TOLERANCE = 1e-6
_MAX_SHIFT = 0.5
"""A fit whose log shift per allele passes this has diverged."""
_MAX_STEP = 0.1
"""One Gauss-Newton step may change the log shift by at most this."""
_MAX_SE = 0.2
"""With a larger standard error of the log shift, it cannot be told from the interaction, and the fit fails."""
_GENETIC = slice(-3, None)
"""The indices of b0, b1 and delta among the parameters."""


@dataclass(frozen=True)
class _Block:
    """Some children of one sex. Summing over blocks avoids a matrix of all visits by all splines."""

    sex: int
    children: RandomSlopes
    age: Floats
    genotype: Floats
    response: Floats
    linear: Floats
    """The terms that enter linearly, as terms by visits: the standardised adjustments, g and g t."""
    indices: Ints
    """The index of each of the block's columns among the parameters. The residual's comes after them all."""


class _ShiftModel:
    """The standardised data. The parameters are each sex's spline, the adjustments, and then b0, b1 and delta."""

    def __init__(self, visits: Visits) -> None:
        self.age, genotype = visits.age, shared.centred_genotype(visits)
        self.response_mean = visits.response.mean()
        self.response_sd = visits.response.std()
        response = (visits.response - self.response_mean) / self.response_sd
        self.basis, self.children = SplineBasis(self.age.min(), self.age.max()), RandomSlopes(visits.starts, self.age)
        self.sexes = visits.rows["sex"].unique().sort().to_list()
        self.of_sex = [(visits.rows["sex"] == sex).to_numpy() for sex in self.sexes]
        design = shared.adjustments(visits, self.children.time)
        names, origins = (*design.names, "genotype"), (*design.covariates, "genotype")
        with_genotype = Design(np.column_stack([design.matrix, genotype]), names, origins)
        check_design(with_genotype, visits.measure, response, visits.source, "ages")
        # The sexes' own splines stand for the intercept and the effect of sex, so those columns are left out.
        adjusting = design.matrix[:, len(self.sexes) :]
        means, sds = adjusting.mean(axis=0), adjusting.std(axis=0)
        self.n_splines = N_SPLINES * len(self.sexes)
        self.penalty = np.pad(np.kron(np.eye(len(self.sexes)), PENALTY), (0, adjusting.shape[1] + 3))
        self.blocks, self.rows = list[_Block](), list[Ints]()
        for sex, is_of_sex in enumerate(self.of_sex):
            indices = np.r_[sex * N_SPLINES : (sex + 1) * N_SPLINES, self.n_splines : len(self.penalty) + 1]
            members = np.flatnonzero(is_of_sex)
            starts = np.flatnonzero(np.diff(visits.child[members], prepend=-1))
            for rows in np.split(members, starts[_BLOCK::_BLOCK]):
                age, copies = self.age[rows], genotype[rows]
                children = RandomSlopes(np.flatnonzero(np.diff(visits.child[rows], prepend=-1)), age, self.children)
                linear = np.column_stack([(adjusting[rows] - means) / sds, copies, copies * age]).T.copy()
                self.blocks.append(_Block(sex, children, age, copies, response[rows], linear, indices))
                self.rows.append(rows)

    def linearise(self, block: _Block, parameters: Floats) -> Floats:
        """Give a block's visits by columns: the fit's derivative in each parameter, and then the residual."""
        ages = block.age * np.exp(parameters[-1] * block.genotype)
        block_parameters = parameters[block.indices[:-1]]
        columns = np.empty((ages.size, block.indices.size), order="F")
        columns[:, :N_SPLINES], columns[:, N_SPLINES:-2] = self.basis.at(ages), block.linear.T
        # The derivative of f(t exp(delta g)) in delta is g times the derivative of f in log age.
        columns[:, -2] = block.genotype * (self.basis.by_log_age(ages) @ block_parameters[:N_SPLINES])
        columns[:, -1] = block.response - columns[:, :-2] @ block_parameters[:-1]
        return columns

    def products(self, parameters: Floats, relative: Floats) -> Floats:
        """Give the cross-products of those columns, weighted by the inverse of each child's covariance.

        `relative` is the covariance of the random intercept and slope, over the residual variance.

        For the derivatives J and residuals r, the result is [J r]' V⁻¹ [J r]. So `cross[:-1, :-1]` is J'V⁻¹J,
        `cross[:-1, -1]` is J'V⁻¹r, and `cross[-1, -1]` is the generalised sum of squares.
        """
        cross = np.zeros((parameters.size + 1,) * 2)
        for block in self.blocks:
            columns = self.linearise(block, parameters)
            moments = block.children.z_products(columns)
            within = np.tensordot(moments, block.children.shrinkage(relative)[0] @ moments, ((0, 1), (0, 1)))
            cross[np.ix_(block.indices, block.indices)] += columns.T @ columns - within
        return cross

    def scores(self, parameters: Floats, relative: Floats) -> Floats:
        """Give each child's score, as children by parameters.

        A child's score is J'V⁻¹r over its visits, for the derivatives J and residuals r.
        """
        scores = [np.zeros((block.children.starts.size, parameters.size)) for block in self.blocks]
        for block, block_scores in zip(self.blocks, scores, strict=True):
            columns, children = self.linearise(block, parameters), block.children
            residual = children.solve(columns[:, -1:], children.shrinkage(relative)[0])
            block_scores[:, block.indices[:-1]] = children.totals(columns[:, :-1] * residual)
        return np.vstack(scores)


@dataclass(frozen=True)
class _ShiftFit:
    """The parameters, on the scale of the standardised response, and their sandwich covariance."""

    parameters: Floats
    covariance: Floats
    converged: bool


def _working_covariance(model: _ShiftModel, ridge: Floats) -> tuple[Floats, float]:
    """Estimate the random effects' relative covariance and the residual variance, with no shift.

    They only set the weights. The sandwich standard errors do not rest on them.
    """
    independent, residual = np.zeros((2, 2)), np.empty(model.age.size)
    cross = model.products(np.zeros(len(ridge)), independent)
    parameters = np.zeros(len(ridge))
    # A lightly smoothed fit that takes visits as independent gives the residuals for REML.
    parameters += np.linalg.solve(cross[:-1, :-1] + 0.1 * model.penalty + ridge, cross[:-1, -1])
    for block, rows in zip(model.blocks, model.rows, strict=True):
        residual[rows] = model.linearise(block, parameters)[:, -1]
    if np.count_nonzero(model.children.counts > 2) < shared.MIN_CHILDREN:
        return independent, float(residual.var())
    fit, _ = fit_random_slopes(model.children, np.ones((residual.size, 1)), residual)
    return fit.relative_covariance, fit.residual_variance


def _fit(model: _ShiftModel) -> _ShiftFit:
    """Minimise the penalised generalised sum of squares by Gauss-Newton, and give the sandwich covariance."""
    parameters = np.zeros(len(model.penalty))
    ridge = 1e-7 * np.eye(len(model.penalty))
    relative, variance = _working_covariance(model, ridge)
    # With the splines at 0, delta's column is 0 too, so this is the linear fit with no shift.
    cross = model.products(parameters, relative) / variance
    ridge = ridge / variance
    penalty = choose_smoothing(cross[:-1, :-1] + ridge, cross[:-1, -1], model.penalty) * model.penalty + ridge
    parameters += np.linalg.solve(cross[:-1, :-1] + penalty, cross[:-1, -1])

    def evaluate(parameters: Floats) -> tuple[float, Floats]:
        """Give minus half the penalised sum of squares, and the cross-products."""
        cross = model.products(parameters, relative) / variance
        return -float(cross[-1, -1] + parameters @ penalty @ parameters) / 2, cross

    def propose(parameters: Floats, cross: Floats) -> tuple[Floats, Floats]:
        """Give the gradient and the Gauss-Newton step. A step of 0 ends a fit whose shift has diverged."""
        gradient = cross[:-1, -1] - penalty @ parameters
        if abs(parameters[-1]) > _MAX_SHIFT:
            return gradient, np.zeros(gradient.size)
        return gradient, np.asarray(np.linalg.solve(cross[:-1, :-1] + penalty, gradient))

    best = maximise(
        evaluate,
        propose,
        parameters,
        tolerance=_TOLERANCE,
        max_steps=_MAX_ITERATIONS,
        max_halvings=_MAX_HALVINGS,
        step_size=lambda step: abs(step[-1]) / _MAX_STEP,
    )
    bread = np.asarray(np.linalg.inv(best.state[:-1, :-1] + penalty))
    covariance = sandwich(bread, model.scores(best.parameters, relative) / variance)
    return _ShiftFit(best.parameters, covariance, best.converged and abs(best.parameters[-1]) <= _MAX_SHIFT)


def _by_age(model: _ShiftModel, fit: _ShiftFit, visits: Visits) -> dict[str, pl.DataFrame]:
    """Tabulate the per-allele effect at each age, split into shift and interaction, and each genotype's curve.

    The effect at age t is the derivative of y in g at g = 0, which is delta df/d(log t) + b0 + b1 t, with f averaged
    over the sexes. Its standard error is by the delta method.
    """
    ages = shared.age_grid(model.age)
    intercept, slope, delta = fit.parameters[_GENETIC]
    splines = fit.parameters[: model.n_splines].reshape(-1, N_SPLINES)
    sex_fractions = np.mean(model.of_sex, axis=1)
    by_log_age = model.basis.by_log_age(ages)
    slope_in_log_age = by_log_age @ (sex_fractions @ splines)
    gradient = np.zeros((ages.size, fit.parameters.size))
    gradient[:, : model.n_splines] = delta * np.kron(sex_fractions, by_log_age)
    gradient[:, _GENETIC] = np.column_stack([np.ones(ages.size), ages, slope_in_log_age])
    effects = {
        "beta": delta * slope_in_log_age + intercept + slope * ages,
        "se": standard_errors(gradient, fit.covariance),
        "from_shift": delta * slope_in_log_age,
        "from_interaction": intercept + slope * ages,
    }
    curves = []
    for sex, coefficients in zip(model.sexes, splines, strict=True):
        for copies in range(3):
            centred = copies - visits.genotype[visits.starts].mean()
            fitted = (
                model.basis.at(ages * np.exp(delta * centred)) @ coefficients + centred * effects["from_interaction"]
            )
            fitted = model.response_mean + model.response_sd * fitted
            fitted = np.exp(fitted) if visits.logged else fitted
            curves.append(pl.DataFrame({"sex": sex, "genotype": str(copies), "age": ages, "fitted": fitted}))
    table = pl.DataFrame({"age": ages} | {name: model.response_sd * values for name, values in effects.items()})
    return {"age_effects": table, "curves": pl.concat(curves)}


def _usable(visits: Visits) -> Visits:
    """Keep the genotyped children, and stop if they, their ages or the carriers are too few."""
    visits = shared.with_genotypes(visits)
    n_ages = visits.rows.group_by("sex").agg(pl.col("age").n_unique())["age"].to_numpy().min()
    if visits.starts.size < _MIN_CHILDREN or n_ages < _MIN_AGES:
        raise InputError(
            f"{visits.source}: a shift needs {_MIN_CHILDREN} genotyped children and {_MIN_AGES} different ages "
            f"in each sex, and there are {visits.starts.size} and {n_ages}. Use `growth by-age`."
        )
    if problem := shared.too_few_carriers(visits):
        raise InputError(f"{visits.source}: {problem}. Choose a commoner variant with --variant.")
    return visits


def check_shift(visits: Visits) -> Result:
    """Report the data and the model's size, and stop where a fit would."""
    visits = _usable(visits)
    return shared.checked(visits, [("model", "parameters", len(_ShiftModel(visits).penalty))])


def shift(visits: Visits) -> Result:
    """Estimate how much each allele advances developmental age, and its separate effect on the level and slope."""
    visits = _usable(visits)
    model = _ShiftModel(visits)
    fit = _fit(model)
    intercept, slope, delta = fit.parameters[_GENETIC]
    errors = np.sqrt(np.diag(fit.covariance)[_GENETIC])
    failures, df = [], shared.sandwich_df(visits)
    if not fit.converged or errors[2] > _MAX_SE:
        failures.append(
            "the shift cannot be told from the interaction: that takes a curve with clear bends, such as BMI's peak "
            "and rebound. Give more children or a wider range of ages, or use `growth by-age`."
        )
    rows = [
        shared.percent_row("shift_percent", delta, errors[2], df),
        shared.estimate_row("genotype_by_age", model.response_sd * slope, model.response_sd * errors[1], True, df),
        shared.estimate_row(
            "genotype_at_birth", model.response_sd * intercept, model.response_sd * errors[0], True, df
        ),
    ]
    methods = Methods(
        f"A shift in developmental age and an age by genotype interaction, per copy of {visits.allele}, were fitted "
        f"together to {visits.response_name} (after Sovio et al. 2011), with a penalised spline (Eilers and Marx 1996) "
        f"for each sex{', covariates,' * bool(visits.covariates)} and a line for each cohort. Visits were weighted by "
        "a random intercept and slope, and standard errors came from a sandwich over children.",
        ("sovio2011", "eilers1996"),
    )
    tables = {"summary": shared.summary_table(rows), **_by_age(model, fit, visits)}
    from_shift = tables["age_effects"]["from_shift"].to_numpy()
    has_turning_point = (from_shift > 0).any() and (from_shift < 0).any()
    warning = "the curve has no peak or rebound at these ages, so only its bends tell the shift from the interaction."
    warnings = () if has_turning_point or failures else (warning,)
    return Result(tables, {}, visits.dropped, methods, tuple(failures), warnings, shared.describe(visits))
