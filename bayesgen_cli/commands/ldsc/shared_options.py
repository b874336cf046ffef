"""Options that the heritability commands share, under ldsc's names."""

import math
from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands.options import Decorator, together

if TYPE_CHECKING:
    from bayesgen_cli.models.ldsc.liability import Prevalence

Numbers = tuple[float | None, ...]


def number_list(_ctx: click.Context, _option: click.Parameter, text: str | None) -> Numbers:
    """Comma-separated. `nan` or `NA` leaves one out, and ldsc writes a minus sign as `N`."""

    def number(item: str) -> float | None:
        if item.lower() in ("nan", "na", ""):
            return None
        try:
            if math.isfinite(value := float(item.replace("N", "-"))):
                return value
        except ValueError:
            pass
        raise click.BadParameter(f"{item!r} is not a number. Give numbers with commas between them, and NA for none.")

    return () if text is None else tuple(number(item.strip()) for item in text.split(","))


def per_trait(numbers: Numbers, count: int, option: str) -> Numbers:
    if len(numbers) not in (0, count):
        raise SettingError(f"{option} needs one value for each trait, {count} in all, and has {len(numbers)}.")
    return numbers or (None,) * count


def prevalences(pop_prev: Numbers, samp_prev: Numbers, count: int) -> list["Prevalence"]:
    from bayesgen_cli.models.ldsc.liability import Prevalence

    return list(map(Prevalence, per_trait(pop_prev, count, "--pop-prev"), per_trait(samp_prev, count, "--samp-prev")))


prevalence_options = together(
    click.option(
        "--pop-prev",
        metavar="K[,K...]",
        callback=number_list,
        help="A disease's prevalence, which adds h2 on the liability scale. One per trait; NA for a quantitative one.",
    ),
    click.option(
        "--samp-prev",
        metavar="P[,P...]",
        callback=number_list,
        show_default="from the file's counts",
        help="The share of cases that goes with N: 0.5 if N is an effective size.",
    ),
)
"""Passes `pop_prev` and `samp_prev`, for `prevalences`."""

not_m_5_50 = click.option("--not-M-5-50", "not_m_5_50", is_flag=True, help="Count all variants, not only MAF above 5%.")


def n_blocks(most: int = 200) -> Decorator:
    return click.option(
        "--n-blocks",
        type=click.IntRange(2, 10_000),
        show_default=f"{most}, or fewer if they would be short beside the reach of LD",
        help="Blocks of the jackknife.",
    )
