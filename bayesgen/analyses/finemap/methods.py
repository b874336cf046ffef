"""The fine-mapping methods, each with the options that it takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesgen.inputs.common import CHAIN_OPTIONS
from bayesgen.options import File, Numbers, Options, Plain, file, integer, number, numbers
from bayesgen.run import Run
from bayesgen_cli.models.finemap.normal_gamma.settings import DEFAULT_CLUSTER_R2, DEFAULT_SIGNALS
from bayesgen_cli.models.finemap.settings import DEFAULT_DF, DEFAULT_EFFECTS, DEFAULT_PURITY

if TYPE_CHECKING:
    from bayesgen_cli.models.finemap.method import Method


class MethodOptions(Options):
    SHOWN_LAST = True
    max_effects: Plain[int | None] = integer(
        "susie: the most signals in a locus.", shown_default=f"{DEFAULT_EFFECTS}, doubled while all are used"
    )
    min_abs_r: Plain[float] = number(
        "susie: leave out a credible set if any pair of its variants has a lower |r| (its purity).", DEFAULT_PURITY
    )
    top_hits: File = file(
        "laplace: summary statistics whose significant variants give the rate.", shown_default="the study's own"
    )
    undiscovered: Plain[int | None] = integer(
        "laplace: correct for the selection of the hits by assuming this many smaller effects, in place of using "
        "their p-values.",
        low=0,
        metavar="COUNT",
    )
    df: Plain[float] = number("t: the prior's degrees of freedom.", DEFAULT_DF)
    effect_bins: File = file(
        "fab: the prior, as a table of lower, upper and probability.", shown_default="estimated from the study"
    )
    expected_signals: Plain[float] = number(
        "ng, ngfs: the prior expected number of effects in a locus that are about as large as the prior SD.",
        DEFAULT_SIGNALS,
    )
    cluster_r2: Plain[float] = number(
        "ng, ngfs: the minimum r2 between a cluster's members and its lead variant.", DEFAULT_CLUSTER_R2
    )
    score_cuts: Numbers = numbers(
        "ngfs: the scores at which a new group starts.", "A,B,...", shown_default="thirds of the highest score"
    )
    group_weights: Numbers = numbers(
        "ngfs: how often each group's variants are causal, relative to the others', from the lowest scores up.",
        "A,B,...",
        shown_default="the groups' mean scores",
    )


@dataclass(frozen=True)
class MethodEntry:
    """What `finemap` needs to know of a method before it imports it."""

    make: Callable[[MethodOptions, Run], Method]
    uses: tuple[str, ...]
    """The options that apply. One that only other methods list is refused."""
    tables: tuple[str, ...] = ()
    """The method's tables, beside those that every method writes."""
    needs_ld: bool = False


def _susie(options: MethodOptions, _run: Run) -> Method:
    from bayesgen_cli.models.finemap.susie import Susie

    return Susie(options.max_effects, options.min_abs_r)


def _wakefield(_options: MethodOptions, _run: Run) -> Method:
    from bayesgen_cli.models.finemap.single import Wakefield

    return Wakefield()


def _laplace(options: MethodOptions, run: Run) -> Method:
    """Build the Laplace prior, reading the top hits from which its rate is estimated if they were given."""
    from bayesgen_cli.io.sumstats import SumStatsSettings, read_sumstats
    from bayesgen_cli.models.finemap.laplace import Laplace

    path = options.top_hits
    run.add_inputs([path])
    # Only sizes matter, and lists of hits often give the allele that raises the trait.
    hits = None if path is None else read_sumstats(path, SumStatsSettings(a1_inc=True, need_n=False))
    return Laplace(hits, options.undiscovered)


def _student(options: MethodOptions, _run: Run) -> Method:
    from bayesgen_cli.models.finemap.student import Student

    return Student(options.df)


def _fab(options: MethodOptions, run: Run) -> Method:
    """Build the prior over bins of effect size, from the user's bins or the default ones."""
    from bayesgen_cli.io.effect_bins import read_effect_bins
    from bayesgen_cli.models.finemap.fab import Fab

    run.add_inputs([options.effect_bins])
    return Fab(None if options.effect_bins is None else read_effect_bins(options.effect_bins))


def _normal_gamma(options: MethodOptions, _run: Run) -> Method:
    from bayesgen_cli.models.finemap.normal_gamma.methods import NormalGamma

    return options.settings(NormalGamma)


def _scored_normal_gamma(options: MethodOptions, _run: Run) -> Method:
    from bayesgen_cli.models.finemap.normal_gamma.methods import ScoredNormalGamma

    return options.settings(ScoredNormalGamma)


_ONE_VARIANT = ("scores", "all_variants")
_NORMAL_GAMMA = ("prior_sd", "expected_signals", "cluster_r2", *CHAIN_OPTIONS)
METHODS = {
    "susie": MethodEntry(_susie, ("scores", "prior_sd", "max_effects", "min_abs_r"), ("signals",), needs_ld=True),
    "wakefield": MethodEntry(_wakefield, (*_ONE_VARIANT, "prior_sd")),
    "laplace": MethodEntry(_laplace, (*_ONE_VARIANT, "prior_sd", "top_hits", "undiscovered")),
    "t": MethodEntry(_student, (*_ONE_VARIANT, "prior_sd", "df")),
    "fab": MethodEntry(_fab, (*_ONE_VARIANT, "effect_bins"), ("prior_bins", "posterior_bins")),
    "ng": MethodEntry(_normal_gamma, _NORMAL_GAMMA, ("clusters",), needs_ld=True),
    "ngfs": MethodEntry(
        _scored_normal_gamma,
        (*_NORMAL_GAMMA, "scores", "score_cuts", "group_weights"),
        ("clusters", "groups"),
        needs_ld=True,
    ),
}
