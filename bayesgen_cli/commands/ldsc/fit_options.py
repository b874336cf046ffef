"""The options of the regression itself, which `h2` and `rg` share."""

import click

from bayesgen_cli.commands.ldsc.shared_options import n_blocks, number_list, prevalence_options
from bayesgen_cli.commands.options import Decorator, together

_POSITIVE = click.FloatRange(0, min_open=True)


def _two_step(ctx: click.Context, option: click.Parameter, text: str | None) -> float | bool | None:
    """Without a number, it is a flag."""
    if text is None:
        return None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return _POSITIVE(text, option, ctx)


def fit_options(chisq_max_help: str) -> Decorator:
    return together(
        click.option(
            "--intercept-h2",
            metavar="A[,A...]",
            callback=number_list,
            show_default="estimated",
            help="Fix each trait's intercept.",
        ),
        click.option("--no-intercept", is_flag=True, help="Fix intercepts as if there were no confounding or overlap."),
        click.option(
            "--two-step",
            is_flag=False,
            flag_value="true",
            callback=_two_step,
            metavar="[CHI2]",
            show_default="one step, which is unbiased",
            help="Reproduce ldsc's figures. With a number, only smaller chi-squares estimate the intercept.",
        ),
        click.option("--chisq-max", type=_POSITIVE, metavar="CHI2", show_default="no limit", help=chisq_max_help),
        n_blocks(),
        prevalence_options,
        click.option("--print-cov", is_flag=True, help="Write the coefficients' covariance, as ldsc does."),
        click.option("--print-delete-vals", is_flag=True, help="Write the jackknife's delete values, as ldsc does."),
    )
