"""LMS curves by sex and genotype, with centiles and z-scores; and z-scores from a published reference.

At each age, L is a Box-Cox power, M the median and S the coefficient of variation, and a measurement y has the z-score
((y / M)^L - 1) / (L S). An array of `curves` has the rows L, M and S, and a column for each age.

`Visits.rows` has a row for each measurement (`value`) of each child, sorted by child. `visits.child` numbers each row's
child, and `visits.starts` gives each child's first row. `ALL` labels a group that is not divided by genotype or sex.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.growth import ALL, LmsReference, Visits
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.stages import Stages, over_items, run_whole, without_units
from bayesgen_cli.models.growth import shared
from bayesgen_cli.models.growth.lms_fit import LmsCurves, LmsGroup, M, value_at, z_scores
from bayesgen_cli.models.growth.settings import LmsSettings
from bayesgen_kernels.arrays import Bools, Floats

# A group's curves are fitted only if it has this many visits and different ages.
_MIN_VISITS = 50
_MIN_AGES = 3
_BATCH = 10
"""Bootstrap replicates come in batches of this many, each with its own random stream."""
_REQUIREMENTS = f"{shared.MIN_CHILDREN} children, {_MIN_VISITS} visits and {_MIN_AGES} different ages"
_MAX_MEDIAN_Z = 4
"""A median z-score beyond this means that the reference is for another measure or other units."""


@dataclass(frozen=True)
class _FittedGroup:
    """One group's visits and fitted curves, and the ages at which to report them."""

    sex: str
    genotype: str
    members: Bools
    """Which of all the visits are in the group."""
    visits: Visits
    group: LmsGroup
    """The group's data in the spline basis, from which it can be refitted."""
    curves: LmsCurves
    ages: Floats


def _groups(visits: Visits) -> tuple[dict[tuple[str, str], Bools], pl.DataFrame]:
    """Give a mask of visits for each sex, as a whole and by genotype, and list the groups too small to fit."""
    groups, too_small, copies = {}, [], np.rint(visits.genotype)
    for sex in visits.rows["sex"].unique().sort():
        of_sex = (visits.rows["sex"] == sex).to_numpy()
        for genotype, members in {ALL: of_sex, **{str(n): of_sex & (copies == n) for n in range(3)}}.items():
            group = visits.take(members)
            enough = group.starts.size >= shared.MIN_CHILDREN and group.rows.height >= _MIN_VISITS
            if enough and group.rows["age"].n_unique() >= _MIN_AGES and group.rows["value"].n_unique() > 1:
                groups[sex, genotype] = members
            elif members.any():
                too_small.append(f"sex {sex}, genotype {genotype}")
    if not groups:
        raise InputError(f"{visits.source}: LMS curves need {_REQUIREMENTS} in one sex. For fewer, give --reference.")
    return groups, dropped_rows("curve", too_small, f"it needs {_REQUIREMENTS}")


def _ages(settings: LmsSettings, observed: Floats) -> Floats:
    """Give the ages at which to report, within the range of the `observed` ones, since curves are not extrapolated."""
    ages = shared.age_grid(observed) if settings.ages is None else np.array(settings.ages, float)
    return ages[(ages >= observed.min()) & (ages <= observed.max())]


def _centiles(curves: Floats, settings: LmsSettings) -> dict[str, Floats]:
    """Compute the measurement at each requested centile from the L, M and S curves."""
    return {f"p{centile:g}": value_at(NormalDist().inv_cdf(centile / 100), curves) for centile in settings.centiles}


def _curve_table(sex: str, genotype: str, ages: Floats, curves: Floats, settings: LmsSettings) -> pl.DataFrame:
    """Tabulate the L, M and S curves and the centiles by age, for one sex and genotype."""
    table = pl.DataFrame({"age": ages, **dict(zip("LMS", curves, strict=True)), **_centiles(curves, settings)})
    return table.select(pl.lit(sex).alias("sex"), pl.lit(genotype).alias("genotype"), pl.all()).fill_nan(None)


def _joined(curves: list[pl.DataFrame], source: str) -> pl.DataFrame:
    """Stack the tables of curves, and refuse an empty result."""
    if (table := pl.concat(curves)).is_empty():
        raise InputError(f"{source}: none of --ages is within the ages that it covers. Give them in years.")
    return table


def _score_table(visits: Visits, z: Floats) -> pl.DataFrame:
    """Make the table `zscores`: each visit with its z-score and centile."""
    centiles = [50 * math.erfc(-score / math.sqrt(2)) for score in z.tolist()]
    table = visits.rows.with_columns(z=z, centile=pl.Series(centiles)).fill_nan(None)
    return table if visits.allele else table.drop("genotype")


def _plan_bootstrap(fits: list[_FittedGroup], settings: LmsSettings, seed: int, threads: int) -> Stages[list[Floats]]:
    """Plan each group's SDs of the median and centiles, over resamples of whole children."""

    def batch(number: int) -> list[Floats]:
        """Run one batch. For each group, give the sum and the sum of squares of its replicates."""
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))

        def replicate(fit: _FittedGroup) -> Floats:
            """Refit one resample with the smoothing held fixed, and give the median and centiles as rows by ages."""
            n = fit.visits.starts.size
            # A visit's weight is the number of times that its child was drawn.
            counts = np.bincount(rng.integers(n, size=n), minlength=n)[fit.visits.child].astype(float)
            curves = fit.group.fit(like=fit.curves, counts=counts).at(fit.ages)
            return np.array([curves[M], *_centiles(curves, settings).values()])

        size = min(_BATCH, settings.bootstraps - number * _BATCH)
        draws = [np.array([replicate(fit) for _ in range(size)]) for fit in fits]
        return [np.array([values.sum(axis=0), (values**2).sum(axis=0)]) for values in draws]

    def standard_deviations(batches: Iterator[list[Floats]]) -> list[Floats]:
        """Add up the batches' sums and sums of squares, and turn them into each group's SDs."""
        totals, count = [np.zeros(1)] * len(fits), settings.bootstraps
        for sums in batches:
            totals = [total + values for total, values in zip(totals, sums, strict=True)]
        return [np.sqrt(np.maximum(squares - sums**2 / count, 0) / (count - 1)) for sums, squares in totals]

    if not settings.bootstraps:
        return without_units(list)
    return over_items("bootstraps", batch, range(math.ceil(settings.bootstraps / _BATCH)), threads, standard_deviations)


def check_lms(visits: Visits, settings: LmsSettings, reference: LmsReference | None = None) -> Result:
    """Report the groups that would be fitted, or the median z-score against a `reference`."""
    if reference is not None:
        visits, z = _reference_z_scores(visits, reference)
        return shared.checked(visits, [("reference", "median z", f"{np.median(z):.3f}")])
    groups, too_small = _groups(visits)
    plan = [
        ("curve", f"sex {sex}, genotype {copies}", f"{members.sum()} visits")
        for (sex, copies), members in groups.items()
    ]
    return shared.checked(visits, [*plan, *(("curve", name, "too small") for name in too_small["id"])])


def plan_lms(visits: Visits, settings: LmsSettings | None = None, seed: int = 1, threads: int = 1) -> Stages[Result]:
    """Fit LMS centile curves (Cole and Green 1992) for each sex and genotype, and give each visit's z-score.

    `seed` and `threads` matter only for the bootstrap.

    The curves are fitted at once. Only the bootstrap is left to run, in batches that shards may divide.
    """
    settings = settings or LmsSettings()
    groups, too_small = _groups(visits)
    fits = []
    for (sex, genotype), members in groups.items():
        group_visits = visits.take(members)
        group = LmsGroup(group_visits.age, group_visits.rows["value"].to_numpy(), settings.age_power)
        fits.append(
            _FittedGroup(
                sex, genotype, members, group_visits, group, group.fit(settings.edf), _ages(settings, group_visits.age)
            )
        )
    bootstrap = _plan_bootstrap(fits, settings, seed, threads)
    return bootstrap.then(lambda errors: _summarise(visits, fits, errors, too_small, settings))


lms = run_whole(plan_lms)


def _summarise(
    visits: Visits, fits: list[_FittedGroup], errors: list[Floats], too_small: pl.DataFrame, settings: LmsSettings
) -> Result:
    """Tabulate the curves and z-scores. Without bootstrap `errors`, only the median gets a (sandwich) error."""
    # Row 0 holds z-scores against the curves of the child's sex, and row 1 against those of its sex and genotype.
    z = np.full((2, visits.rows.height), np.nan)
    curves = []
    rows = []
    failures = []
    for number, fit in enumerate(fits):
        table = _curve_table(fit.sex, fit.genotype, fit.ages, fit.curves.at(fit.ages), settings)
        log_median_se, bias = fit.group.median_errors(fit.curves, fit.visits.starts, fit.ages)
        names = ["M", *table.columns[-len(settings.centiles) :]]
        pairs = zip(names, errors[number] if errors else [table["M"].to_numpy() * log_median_se], strict=False)
        # `bias` is the SD of the smoothing bias in log M. Scaled to each centile, it adds to the sampling error in
        # quadrature.
        ses = {f"{name}_se": np.hypot(sd, table[name].to_numpy() * bias) for name, sd in pairs}
        curves.append(table.hstack(pl.DataFrame(ses, nan_to_null=True)))
        scores = z_scores(fit.visits.rows["value"].to_numpy(), fit.curves.at(fit.visits.age))
        z[int(fit.genotype != ALL), fit.members] = scores
        statistics = {"children": fit.visits.starts.size, "deviance": fit.curves.deviance}
        statistics |= {f"edf_{name}": edf for name, edf in zip("LMS", fit.curves.edf, strict=True)}
        rows += [shared.estimate_row(f"{fit.sex}:{fit.genotype}:{name}", value) for name, value in statistics.items()]
        if not fit.curves.converged:
            failures.append(f"the curves of sex {fit.sex}, genotype {fit.genotype} did not converge. Try --edf 2,6,3.")
    scored = _score_table(visits, z[0])
    tables = {
        "curves": _joined(curves, visits.source),
        "zscores": scored.with_columns(z_genotype=pl.Series(z[1], nan_to_null=True)) if visits.allele else scored,
        "summary": shared.summary_table(rows),
    }
    split = "sex and genotype" if visits.allele else "sex"
    methods = Methods(
        f"LMS curves of {visits.measure} (Cole and Green 1992) were fitted by {split}, "
        f"as penalised B-splines (Eilers and Marx 1996) in age to the power {settings.age_power:.3g}, with "
        f"smoothing {'set by degrees of freedom' if settings.edf else 'chosen by marginal likelihood'}. Standard "
        f"errors came from {f'{settings.bootstraps} bootstrap samples of' if errors else 'a sandwich over'} children.",
        ("cole1992", "eilers1996"),
    )
    dropped = pl.concat([visits.dropped, too_small])
    return Result(tables, {}, dropped, methods, tuple(failures), record=shared.describe(visits))


def _reference_at(rows: pl.DataFrame, ages: Floats) -> Floats:
    """Interpolate L, M and S linearly between the table's ages, with NaN outside them."""
    known = rows["age"].to_numpy(writable=True)
    # A reference that lists an age twice has a step there.
    known[:-1] -= 1e-9 * (np.diff(known) == 0)
    return np.array([np.interp(ages, known, rows[name].to_numpy(), np.nan, np.nan) for name in "LMS"])


def _reference_for(reference: LmsReference, sex: str, source: str) -> pl.DataFrame:
    """Give the reference's rows for one sex."""
    rows = reference.rows.filter(pl.col("sex").is_in([sex, ALL]))
    if rows.is_empty():
        raise InputError(
            f"{reference.source} has the sexes {examples(reference.rows['sex'].unique().sort())}, and {source} has "
            f"{'none' if sex == ALL else repr(sex)}. Give both a column sex, with male and female."
        )
    return rows


def _reference_z_scores(visits: Visits, reference: LmsReference) -> tuple[Visits, Floats]:
    """Give the visits within the reference's ages, and their z-scores."""
    z = np.empty(visits.rows.height)
    for sex in visits.rows["sex"].unique().sort():
        of_sex = (visits.rows["sex"] == sex).to_numpy()
        curves = _reference_at(_reference_for(reference, sex, visits.source), visits.age[of_sex])
        z[of_sex] = z_scores(visits.rows["value"].to_numpy()[of_sex], curves)
    if (outside := np.isnan(z)).all():
        raise InputError(f"{reference.source} covers none of the ages in {visits.source}. Check --age-unit.")
    median = np.median(z[~outside])
    if abs(median) > _MAX_MEDIAN_Z:
        raise InputError(
            f"{reference.source}: the median z of {visits.measure!r} would be {median:.3g}, so the reference is for "
            "another measure or other units. Change --reference or --measure."
        )
    return visits.drop(outside, "outside the reference's ages"), z[~outside]


def reference_scores(visits: Visits, reference: LmsReference, settings: LmsSettings | None = None) -> Result:
    """Give each visit's z-score and centile against a published LMS reference, and that reference's curves."""
    settings = settings or LmsSettings()
    visits, z = _reference_z_scores(visits, reference)
    curves = []
    for sex in visits.rows["sex"].unique().sort():
        rows = _reference_for(reference, sex, visits.source)
        ages = _ages(settings, rows["age"].to_numpy())
        curves.append(_curve_table(sex, ALL, ages, _reference_at(rows, ages), settings))
    methods = Methods(
        f"Values of {visits.measure} were converted to z-scores by the LMS method (Cole and Green 1992), with L, M and "
        f"S interpolated linearly in age from {reference.source}.",
        ("cole1992",),
    )
    tables = {"zscores": _score_table(visits, z), "curves": _joined(curves, reference.source)}
    return Result(tables, dropped=visits.dropped, methods=methods, record=shared.describe(visits))
