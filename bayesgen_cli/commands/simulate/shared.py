"""Options and output that the simulators share."""

from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.result import Methods, Result

_DEFAULT_CHROMOSOMES = 5
PLINK_ENDINGS = (".bed", ".bim", ".fam")

panel_options = options.together(
    click.option("--samples", type=int, default=2000, help="Number of samples."),
    click.option("--variants", type=int, default=10_000, help="Number of variants, about 5 kb apart."),
    click.option(
        "--chromosomes",
        type=click.IntRange(1, 22),
        show_default=str(_DEFAULT_CHROMOSOMES),
        help="Number of autosomes, which share the variants equally.",
    ),
    click.option("--missing-rate", type=float, default=0.0, help="Share of calls that are missing, at random."),
)
architecture_options = options.together(
    click.option("--h2", type=float, default=0.5, help="Heritability; of the liability, for a binary trait."),
    click.option("--causal", type=int, show_default="100, or all if fewer vary", help="Number of causal variants."),
    click.option(
        "--s", type=float, default=0.0, help="An effect's variance goes as (2f(1-f))^S: below 0, rare means large."
    ),
    click.option(
        "--enrichment",
        type=float,
        default=20.0,
        help="How many times likelier a `coding` variant is to be drawn as causal than an `other`.",
    ),
    click.option(
        "--covariate-variance",
        type=float,
        default=0.05,
        help="Variance due to the covariates, where the genetic and residual variances sum to 1.",
    ),
    click.option("--prevalence", type=float, help="Make the trait binary, with this expected share of cases."),
    click.option("--unphenotyped", type=float, default=0.0, help="Share of samples whose trait is NA."),
)
run_options = options.together(
    options.required_out,
    options.seed,
    options.common,
)


def make_panel(samples: int, variants: int, chromosomes: int | None, missing_rate: float, seed: int) -> "Genotypes":
    from bayesgen_cli.models.simulate import simulate_genotypes

    chromosomes = chromosomes or min(_DEFAULT_CHROMOSOMES, variants)
    return simulate_genotypes(samples, variants, chromosomes, missing_rate, seed)


def write_with_plink(run: Run, out: str, panel: "Genotypes", result: "Result", made: "Methods | None" = None) -> None:
    from dataclasses import replace

    from bayesgen_cli.io.genotypes import write_plink
    from bayesgen_cli.models.simulate.genotypes import METHODS

    run.write(replace(result, methods=(made or METHODS) + result.methods), lambda stage: write_plink(panel, out, stage))
    log.info(f"Wrote {panel.n_samples:,} samples and {panel.n_variants:,} variants to {out}.bed, .bim and .fam")
