"""`bayesgen score`."""

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, genotype_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option

_EXAMPLES = """\b
Examples:
  bayesgen score --geno candidates --weights fit.effects.tsv
  bayesgen score --geno cohort.pgen --weights PGS000957.txt.gz --out hypertension
  bayesgen polygenic --geno training --pheno yield.tsv | bayesgen score --geno candidates --weights -
"""


def _by_role(_ctx: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    return options.columns_by_role(given, {"beta": "weight", "id": "variant"})


@click.command(cls=Command, epilog=_EXAMPLES)
@genotype_options
@options.files_option(
    "--weights",
    required=True,
    help="An effects table from `polygenic`, a PGS Catalog scoring file, or a table of ID, allele and weight. "
    "For a score in parts, repeat it or quote a pattern: 'chr{1..22}.txt'.",
)
@click.option(
    "--column",
    "columns",
    metavar="ROLE=NAME",
    multiple=True,
    callback=_by_role,
    help="A column of the weights, by name or number, or `none` to ignore one. Repeat it for each role: variant, "
    "chrom, pos, effect_allele, other_allele, weight, odds_ratio or freq.",
)
@click.option(
    "--min-matched",
    type=click.FloatRange(0, 1),
    default=0.5,
    help="Stop if less than this share of the absolute weight, on the genotypes' chromosomes, is matched.",
)
@options.out
@shard_option("variants")
@options.common
def command(
    genotype_input: GenotypeInput,
    weights: tuple[str, ...],
    columns: dict[str, str],
    min_matched: float,
    out: str | None,
    threads: int,
) -> None:
    """Apply marker effects to genotypes.

    A sample's score is the sum of each weight times its copies of that weight's effect allele.
    """
    from bayesgen_cli.io.weights import read_weights
    from bayesgen_cli.models.score import score

    run = Run(out)
    run.add_inputs(weights)
    run.check_out(["scores"])
    table = read_weights(weights, columns)
    genotypes = genotype_input.load(run, threads)
    run.finish(score(genotypes, table, min_matched=min_matched, threads=threads))
