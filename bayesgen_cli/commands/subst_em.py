"""`bayesgen subst-em`."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base import shards
from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.substitution.settings import CHOICES, SubstitutionSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.tree import Tree

_EXAMPLES = """\b
Examples:
  bayesgen subst-em --alignment apes.maf.gz --tree apes.nwk --out apes
  bayesgen subst-em --alignment pair.fa --model gtr --context 'tpc=T[C>T]' --out pair
  bayesgen subst-em --alignment apes.fa --method bayes --out posterior
"""


_choice = functools.partial(options.choice, CHOICES, SubstitutionSettings)


def load_tree(tree: str, run: Run) -> "Tree":
    from bayesgen_cli.io.newick import is_written_out, read_tree

    run.add_inputs([] if is_written_out(tree) else [tree])
    return read_tree(tree)


@click.command(cls=Command, epilog=_EXAMPLES)
@options.files_option(
    "--alignment",
    required=True,
    help="Aligned DNA, as FASTA, PHYLIP or MAF. For a file per chromosome or locus, repeat it or quote a pattern.",
)
@click.option("--tree", metavar="NEWICK", show_default="neighbour joining", help="A file, or the tree itself.")
@_choice("model", "The rates outside any context.")
@_choice("cpg", "Which changes out of a CpG are faster. With none and no --context, sites are independent.")
@click.option(
    "--context",
    "contexts",
    metavar="NAME=PATTERN",
    multiple=True,
    help="Give these changes a ratio of their own, as in 'tpc=T[C>T]W'. Repeat it for more.",
)
@_choice("strands", "shared: both strands have one ratio. symmetric: and one base model. separate: a ratio each.")
@_choice("frequencies", "Of the base model. auto estimates them, except with independent sites or GTR on a pair.")
@_choice("method", "Maximum likelihood by Monte Carlo EM, or a posterior.")
@click.option(
    "--tolerance",
    type=float,
    default=SubstitutionSettings.tolerance,
    help="The Monte Carlo error at which EM stops, in standard errors. Half takes up to four times as long.",
)
@click.option("--max-sweeps", type=int, default=SubstitutionSettings.max_sweeps, help="Where EM gives up.")
@_choice("ancestors", "The sites whose ancestral probabilities are listed. uncertain is under 0.99.")
@sampler_options
@options.out
@shard_option("chains", "whole fits")
@options.common
def command(
    alignment: tuple[str, ...],
    tree: str | None,
    sampler_input: SamplerInput,
    out: str | None,
    threads: int,
    **given: Any,
) -> None:
    """Substitution rates that depend on the neighbouring bases, such as the CpG effect.

    With --out, the fitted tree also goes to PREFIX.tree.nwk, and the ancestors to PREFIX.ancestors.fa.
    """
    from bayesgen_cli.io.alignment import read_alignment
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.io.result import table_path

    settings, checkpoint, run = SubstitutionSettings(**given), sampler_input.checkpoint(out), Run(out)
    if settings.method == "em":
        sampler_only = options.typed("--chains", "--iterations", "--burn-in", "--max-iterations")
        options.refuse(sampler_only, "is only for --method bayes")
    if settings.method == "bayes" or settings.independent:
        options.refuse(options.typed("--max-sweeps"), "is only for --method em with a context")
    if out is None:
        options.refuse(options.typed("--ancestors") if settings.ancestors != "none" else [], "needs --out")
        settings = replace(settings, ancestors="none")

    from bayesgen_cli.models.substitution.api import TABLES, check_alignment, subst_em

    run.add_inputs(alignment)
    topology = None if tree is None else load_tree(tree, run)
    newick, fasta = Path(f"{out}.tree.nwk"), Path(f"{out}.ancestors.fa")
    run.check_out(TABLES, draws=settings.method == "bayes", others=[".tree.nwk", ".ancestors.fa"])
    checkpoint.refuse_to_overwrite()
    sequences = read_alignment(alignment)
    if run.checking:
        return run.finish(check_alignment(sequences, topology, settings))

    def fit() -> "Result":
        return subst_em(sequences, topology, settings, sampler_input.sampling, threads=threads, checkpoint=checkpoint)

    result = fit() if settings.method == "bayes" else shards.whole("whole fits", fit)
    tables = dict(result.tables)
    ancestors = tables.pop("sequences", None)

    def write_more(stage: Stage) -> None:
        stage(newick).write_text(result.record["tree"] + "\n", encoding="utf-8")
        if ancestors is not None:
            write_fasta(stage(fasta), ancestors.iter_rows())

    outdated = out is not None and ancestors is None and table_path(out, "ancestors").exists()

    def tidy() -> None:
        if outdated:
            fasta.unlink(missing_ok=True)
        checkpoint.discard()

    run.finish(replace(result, tables=tables), tidy, write_more)
