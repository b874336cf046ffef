"""Mixed-effects curves, each child's adiposity peak and rebound, and their association with genotype.

Within a *window* of ages, the model for a child's measurement y, or for its logarithm, is

    y = f(t) + genotype x h(t) + sex + covariates + the cohort's line + the child's random line + error.

Here f and h are polynomials in the time t, which is age or its square root, centred. The lines are straight in age. A
*landmark* is a turning point of the curve: BMI's peak in infancy, or its low point (the rebound) in childhood.

`Visits` has a row for each measurement, sorted by child. `child` numbers each row's child, `starts` gives each child's
first row, and `response` is y. `allele` is None if there are no genotypes.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.polynomial.polynomial import polyder, polyval

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.design import Design, check_design
from bayesgen_cli.data.growth import ALL, Visits
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.lmm.reml.random_slopes import RandomSlopes, fit_random_slopes, sandwich, standard_errors
from bayesgen_cli.models.growth import shared
from bayesgen_cli.models.growth.settings import MixedSettings, Numbers
from bayesgen_kernels.arrays import Floats

_CURVATURE = {"peak": -1, "rebound": 1}
"""The sign of the second derivative at each *landmark*, or turning point, of a BMI curve."""
_MIN_FOLLOWED = 10
"""A window needs this many children who were measured at three ages or more."""
_POWERS = 5
"""Polynomials in age are held as the coefficients of 1 to the fourth power."""
_GENOTYPE_DEGREE = 3
"""Genotype interacts with the polynomial's terms up to this degree."""
_MIN_AGES_FOR_QUARTIC = 6
"""A window with fewer different ages than this gets a cubic by default."""
# A turning point is located on a grid of this many cells, and then refined by Newton's method.
_CELLS_SEARCHED = 64
_NEWTON_STEPS = 8


def turning_point(polynomials: Floats, curvature: int, low: float, high: float) -> tuple[Floats, Floats]:
    """Give the location and value of each polynomial's turning point between `low` and `high`, or NaN if it has none.

    Each row holds a polynomial's coefficients, lowest power first. A `curvature` of -1 finds the highest local maximum,
    and 1 the lowest local minimum.
    """
    # Flipping the sign makes every search one for a minimum, which lies in a cell where the slope rises through 0.
    curves = curvature * polynomials.T
    slopes, second_derivatives = polyder(curves), polyder(curves, 2)
    location, lowest = np.full(len(polynomials), np.nan), np.full(len(polynomials), np.inf)
    cell = (high - low) / _CELLS_SEARCHED
    for cell_start in np.linspace(low, high, _CELLS_SEARCHED, endpoint=False):
        value = polyval(cell_start + cell / 2, curves)
        better = (polyval(cell_start, slopes) < 0) & (polyval(cell_start + cell, slopes) >= 0) & (value < lowest)
        location, lowest = np.where(better, cell_start + cell / 2, location), np.where(better, value, lowest)
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            location -= (
                polyval(location, slopes, tensor=False) / polyval(location, second_derivatives, tensor=False)
            ).clip(-cell, cell)
    location = np.where((location > low) & (location < high), location, np.nan)
    return location, polyval(location, polynomials.T, tensor=False)


@dataclass(frozen=True)
class _TimeScale:
    """The time variable of the polynomial: age, or its square root if `root`, shifted to be 0 at the age `centre`."""

    centre: float
    root: bool

    def at(self, age: Floats) -> Floats:
        """Convert ages in years to the model's centred time scale."""
        return np.sqrt(age) - self.centre**0.5 if self.root else age - self.centre

    def age(self, time: Floats) -> Floats:
        """Convert the model's time scale back to ages in years."""
        return (time + self.centre**0.5) ** 2 if self.root else time + self.centre

    @property
    def line(self) -> Floats:
        """The constant 1, and age less `centre`, as two rows of polynomial coefficients in time.

        With t = sqrt(age) - sqrt(centre), age - centre is 2 sqrt(centre) t + t².
        """
        return np.array([[1, 0, 0, 0, 0], [0, 2 * self.centre**0.5, 1, 0, 0] if self.root else [0, 1, 0, 0, 0]], float)

    @property
    def names(self) -> tuple[str, ...]:
        return "", *("root_" * self.root + name for name in ("age", "age^2", "age^3", "age^4"))


@dataclass(frozen=True)
class _Window:
    """The visits of one range of ages, and the fixed effects that model them."""

    prefix: str
    """The window's name and a colon, as it starts the names of parameters. It is empty for a single window."""
    landmarks: tuple[str, ...]
    visits: Visits
    time: _TimeScale
    design: Design
    child_values: Floats
    """Children by fixed effects. A column of the design is the child's value here times a polynomial in time."""
    powers: Floats
    """Fixed effects by powers of time: the coefficients of that polynomial."""
    degree: int

    def polynomials(self, values: Floats, coefficients: Floats) -> Floats:
        """Combine each row of covariate `values` with the fixed effects into a polynomial in time."""
        return values * coefficients @ self.powers

    def landmark_of(self, polynomials: Floats, landmark: str) -> tuple[Floats, Floats]:
        """Find the age and value of each curve's peak or rebound, within the ages that were observed."""
        ages = self.time.at(self.visits.age)
        time, value = turning_point(polynomials, _CURVATURE[landmark], ages.min(), ages.max())
        return self.time.age(time), value

    def mean_child(self, copies: float | None = None) -> Floats:
        """Give the average child's covariate values as one row, with `copies` of the allele if that is given."""
        values = self.child_values.mean(axis=0, keepdims=True)
        if copies is not None:
            values[:, [covariate == "genotype" for covariate in self.design.covariates]] = copies
        return values


def _window(prefix: str, landmarks: tuple[str, ...], visits: Visits, time: _TimeScale, degree: int) -> _Window:
    """Build the fixed effects of one age window: a polynomial in age, the covariates and the genotype's terms.

    Each term is a name, the covariate that it came from, a value at each visit, and a polynomial in time. Its column of
    the design is the value times the polynomial. `base` has the intercept, sex, cohorts, covariates and cohorts'
    slopes.
    """
    base = shared.adjustments(visits, visits.age - time.centre)
    cohorts = visits.rows["cohort"]
    slopes = {f"cohort={cohort}:age": cohort for cohort in cohorts.unique()}
    curve = list(zip(time.names, np.eye(_POWERS), strict=True))[: degree + 1]
    level, slope = time.line
    terms = [(name or "intercept", "age", np.ones(visits.age.size), power) for name, power in curve]
    for name, origin, column in list(zip(base.names, base.covariates, base.matrix.T, strict=True))[1:]:
        value_and_power = ((cohorts == slopes[name]).to_numpy(), slope) if name in slopes else (column, level)
        terms.append((name, origin, *value_and_power))
    if visits.allele:
        # Centre the genotype within cohorts, and add the overall mean back so that it still reads as 0 to 2 copies.
        copies = shared.centred_genotype(visits) + visits.genotype[visits.starts].mean()
        for name, power in curve[: _GENOTYPE_DEGREE + 1]:
            terms.append((f"genotype:{name}".rstrip(":"), "genotype", copies, power))
    names, origins, columns, powers = zip(*terms, strict=True)
    values = np.array(columns)
    time_powers = np.vander(time.at(visits.age), _POWERS, increasing=True)
    means = np.add.reduceat(values, visits.starts, axis=1).T / np.bincount(visits.child)[:, None]
    for row, power in zip(values, powers, strict=True):
        row *= time_powers @ power
    design = Design(values.T, names, origins)
    check_design(design, visits.measure, visits.response, visits.source, "ages")
    return _Window(prefix, landmarks, visits, time, design, means, np.array(powers), degree)


def _degree(visits: Visits, settings: MixedSettings) -> int:
    """Choose the degree of the polynomial in age.

    The default windows take a quartic, since a cubic misplaces the flat peak of infancy by weeks.
    """
    allows_quartic = not settings.window and visits.rows["age"].n_unique() >= _MIN_AGES_FOR_QUARTIC
    return settings.degree or (4 if allows_quartic else 3)


def _reason_not_to_fit(visits: Visits, degree: int) -> str | None:
    """Give the reason why these visits cannot support a mixed model of this degree, or None if they can."""
    followed = visits.rows.group_by("cohort", "id").agg(pl.col("age").n_unique())["age"].gt(2).sum()
    if followed < _MIN_FOLLOWED:
        return f"{followed} children were measured at three ages or more, where {_MIN_FOLLOWED} are needed"
    if (n_ages := visits.rows["age"].n_unique()) <= degree:
        return f"{n_ages} different ages are too few for --degree {degree}"
    problem = shared.too_few_carriers(visits) if visits.allele else None
    return problem and f"{problem} (--column genotype=none fits the curves without it)"


def _windows(visits: Visits, settings: MixedSettings) -> tuple[Visits, list[_Window], list[str]]:
    """Set up the age windows. Return the visits of the children to list, the windows, and why any was skipped."""
    visits = visits.genotyped() if visits.allele else visits
    plan: list[tuple[str, tuple[str, ...], Numbers]] = [
        ("infancy:", ("peak",), settings.peak_window),
        ("childhood:", ("rebound",), settings.rebound_window),
    ]
    windows, skipped, used = [], [], np.zeros(visits.rows.height, bool)
    for prefix, landmarks, (low, high) in [("", tuple(_CURVATURE), settings.window)] if settings.window else plan:
        inside = (visits.age >= low) & (visits.age <= high)
        window_visits = visits.take(inside)
        degree = _degree(window_visits, settings)
        if problem := _reason_not_to_fit(window_visits, degree):
            skipped.append(f"no curve is fitted from {low:g} to {high:g} years: {problem}.")
            continue
        centre = (
            round((window_visits.age.min() + window_visits.age.max()) / 2, 2)
            if settings.centre is None
            else settings.centre
        )
        # BMI moves fastest at the start of each default window, which a cubic in plain age cannot follow.
        time = _TimeScale(centre, root=not settings.window and degree >= 3)
        windows.append(_window(prefix, landmarks, window_visits, time, degree))
        used |= inside
    if not windows:
        raise InputError(
            f"{visits.source}: {' And '.join(skipped)} Change --window or --age-unit. For one visit of each child, "
            "use `growth lms` or `growth shift`."
        )
    return replace(visits, dropped=visits.drop(~used, "outside the fitted windows").dropped), windows, skipped


class _FittedWindow:
    """The mixed model of one age window, and the tables that come from it.

    `fit` is the REML fit. Its `coefficients` and `covariance` are the fixed effects'. Its `lines` are each child's
    predicted random intercept and slope, in standardised age, and `relative` is the covariance of those over the
    residual variance.
    """

    def __init__(self, window: _Window) -> None:
        self.window, self.visits = window, window.visits
        self.children = RandomSlopes(self.visits.starts, self.visits.age)
        self.fit, self.converged = fit_random_slopes(self.children, window.design.matrix, self.visits.response)
        age_sd = self.children.age_sd
        self.to_years = np.array([[1, (window.time.centre - self.children.centre) / age_sd], [0, 1 / age_sd]])
        """Converts a line in standardised age to its value at the window's centre and its slope per year."""
        self.value_name = "bmi" if self.visits.measure.lower() == "bmi" else "value"

    def _measured(self, fitted: Floats) -> Floats:
        """Return fitted values to the scale of measurement."""
        return np.exp(fitted) if self.visits.logged else fitted

    def _mean_polynomial(self, copies: float | None = None) -> Floats:
        """Give the average child's curve as the coefficients of a polynomial in time."""
        return self.window.polynomials(self.window.mean_child(copies), self.fit.coefficients)

    def landmarks(self) -> pl.DataFrame:
        """Tabulate the age and measurement at each landmark of each child's own predicted curve."""
        polynomials = self.window.polynomials(self.window.child_values, self.fit.coefficients)
        columns = dict[str, Floats]()
        # Add each child's random line, rewritten as a polynomial in time.
        polynomials += self.fit.blups @ self.to_years.T @ self.window.time.line
        for landmark in self.window.landmarks:
            age, value = self.window.landmark_of(polynomials, landmark)
            columns |= {f"{landmark}_age": age, f"{landmark}_{self.value_name}": self._measured(value)}
        visits = pl.Series(f"{self.window.prefix.replace(':', '_')}visits", self.children.counts)
        return self.visits.children.select("id", "cohort").with_columns(visits, **columns).fill_nan(None)

    def curves(self) -> pl.DataFrame:
        """Tabulate the mean curve on a grid of ages, for each genotype if a variant was given."""
        ages, tables = shared.age_grid(self.visits.age), []
        powers = np.vander(self.window.time.at(ages), _POWERS, increasing=True)
        name = self.window.prefix[:-1] or ALL
        for copies in range(3) if self.visits.allele else [None]:
            fitted = self._measured(powers @ self._mean_polynomial(copies)[0])
            genotype = ALL if copies is None else str(copies)
            tables.append(pl.DataFrame({"window": name, "genotype": genotype, "age": ages, "fitted": fitted}))
        return pl.concat(tables)

    def model_rows(self) -> list[shared.Row]:
        """List the fixed effects, and the random effects' SDs and correlation with age in years, as summary rows."""
        fit, design, prefix = self.fit, self.window.design, self.window.prefix
        fixed = zip(design.names, design.covariates, fit.coefficients, np.sqrt(np.diag(fit.covariance)), strict=True)
        random = fit.residual_variance * self.to_years @ fit.relative_covariance @ self.to_years.T
        intercept, slope = np.sqrt(np.maximum(np.diag(random), 0))
        others = {
            "sd_intercept": intercept,
            "sd_slope": slope,
            "correlation": random[0, 1] / (intercept * slope) if intercept * slope else np.nan,
            "sd_residual": np.sqrt(fit.residual_variance),
            "reml_log_likelihood": fit.log_likelihood,
            "centre": self.window.time.centre,
        }
        rows = [shared.estimate_row(prefix + name, beta, se, origin == "genotype") for name, origin, beta, se in fixed]
        return rows + [shared.estimate_row(prefix + name, value) for name, value in others.items()]

    def _on_mean_curve(self, coefficients: Floats, landmark: str) -> Floats:
        """Give a landmark's age and value on the mean curve, then the change per allele in log age and in value.

        The change is taken about the mean genotype.
        """
        window = self.window
        mean_genotype = self.visits.genotype[self.visits.starts].mean() if self.visits.allele else 0
        values = np.vstack([window.mean_child(mean_genotype + change) for change in (0, -0.5, 0.5)])
        age, value = window.landmark_of(window.polynomials(values, coefficients), landmark)
        return np.array([age[0], self._measured(value)[0], np.log(age[2] / age[1]), value[2] - value[1]])

    def landmark_rows(self, landmark: str) -> list[shared.Row]:
        """Estimate a landmark, and the allele's effect on it, from the fixed effects.

        A regression of children's own landmarks would take shrunken predictions for data.
        """
        fit, matrix = self.fit, self.window.design.matrix
        # A child's score is X' V⁻¹ (y - X b), for its covariance V. The sandwich of these is robust to a wrong V.
        residual = self.children.solve((self.visits.response - matrix @ fit.coefficients)[:, None], fit.shrinkage)
        covariance = sandwich(fit.covariance / fit.residual_variance, self.children.totals(matrix * residual))
        estimates = self._on_mean_curve(fit.coefficients, landmark)
        steps = 1e-5 * np.sqrt(np.diag(fit.covariance))
        # The standard errors are by the delta method, with derivatives by finite differences.
        perturbed = np.array([self._on_mean_curve(fit.coefficients + step, landmark) for step in np.diag(steps)])
        errors = standard_errors((perturbed - estimates).T / steps, covariance)
        age, value = f"{landmark}_age", f"{landmark}_{self.value_name}"
        rows = [shared.estimate_row(name, estimates[i], errors[i]) for i, name in enumerate((age, value))]
        if self.visits.allele:
            df = shared.sandwich_df(self.visits)
            rows.append(shared.percent_row(f"{age}_percent", estimates[2], errors[2], df))
            rows.append(
                shared.percent_row(f"{value}_percent", estimates[3], errors[3], df)
                if self.visits.logged
                else shared.estimate_row(f"{value}_difference", estimates[3], errors[3], True, df)
            )
        return rows


def check_mixed(visits: Visits, settings: MixedSettings) -> Result:
    """Report the data, and the children and visits in each window of age."""
    visits, windows, skipped = _windows(visits, settings)
    plan = [
        (
            "window",
            " and ".join(window.landmarks),
            f"{window.visits.starts.size} children, {window.visits.rows.height} visits",
        )
        for window in windows
    ]
    return shared.checked(visits, plan, skipped)


def mixed(visits: Visits, settings: MixedSettings | None = None) -> Result:
    """Fit a mixed-effects polynomial in each window of age, and estimate the adiposity peak and rebound."""
    settings = settings or MixedSettings()
    visits, windows, warnings = _windows(visits, settings)
    fits, rows = [_FittedWindow(window) for window in windows], []
    landmarks = visits.children if visits.allele else visits.children.drop("genotype")
    for fit in fits:
        landmarks = landmarks.join(fit.landmarks(), ["id", "cohort"], "left", maintain_order="left")
        for landmark in fit.window.landmarks if fit.window.degree > 1 else ():
            landmark_rows = fit.landmark_rows(landmark)
            rows += landmark_rows
            if not settings.window and shared.has_missing(landmark_rows):
                warnings.append(f"the mean curves have no {landmark} in --{landmark}-window, so some estimates are NA.")
    spans = " and ".join(f"{window.visits.age.min():.3g} to {window.visits.age.max():.3g}" for window in windows)
    methods = Methods(
        f"Over ages {spans} years, {visits.response_name} was fitted by REML (Bates et al. 2015) as a polynomial of "
        f"degree {max(window.degree for window in windows)} in {'the square root of ' * windows[0].time.root}age, with "
        f"sex, a line for each cohort{', covariates' * bool(visits.covariates)} "
        "and a random intercept and slope for each child. The peak and rebound are the curves' turning points (after "
        "Sovio et al. 2011)."
        + f" The coefficients up to the cubic depended on copies of {visits.allele}, whose effects on the turning "
        "points were tested by the delta method, with a sandwich variance over children." * bool(visits.allele),
        ("bates2015", "sovio2011"),
    )
    tables = {
        "landmarks": landmarks.with_columns(pl.col("^.*visits$").fill_null(0)),
        "summary": shared.summary_table(rows + [row for fit in fits for row in fit.model_rows()]),
        "curves": pl.concat(fit.curves() for fit in fits),
    }
    failed = not all(fit.converged for fit in fits)
    failures = ("REML did not converge. Check that the values are measurements, or change --window.",) * failed
    return Result(tables, {}, visits.dropped, methods, failures, tuple(warnings), shared.describe(visits))
