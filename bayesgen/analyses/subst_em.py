"""`subst-em`: substitution rates that depend on the neighbouring bases."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SamplerOptions, ShardOption, shard_option
from bayesgen.options import File, Files, Plain, Texts, choice, file, files, integer, number, texts
from bayesgen.run import Run
from bayesgen_cli.models.substitution.settings import CHOICES, SubstitutionSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.tree import Tree

_EXAMPLES = """
    bayesgen subst-em --alignment apes.maf.gz --tree apes.nwk --out apes
    bayesgen subst-em --alignment pair.fa --model gtr --context 'tpc=T[C>T]' --out pair
    bayesgen subst-em --alignment apes.fa --method bayes --out posterior
"""
_TREE = ".tree.nwk"
_ANCESTORS = ".ancestors.fa"


class SubstitutionOptions(SamplerOptions, OutputOptions):
    alignment: Files = files(
        "Aligned DNA, as FASTA, PHYLIP or MAF. For a file per chromosome or locus, repeat it or quote a pattern.",
        required=True,
        accepted="path or list of paths",
    )
    tree: File = file(
        "A Newick file, or the tree itself.", "NEWICK", shown_default="neighbour joining", accepted="path or str"
    )
    model: Plain[str] = choice(
        "The base substitution model, which gives the rates outside any context.",
        CHOICES["model"],
        SubstitutionSettings.model,
    )
    cpg: Plain[str] = choice(
        "Which changes out of a CpG are faster. With none and no --context, sites are independent.",
        CHOICES["cpg"],
        SubstitutionSettings.cpg,
    )
    context: Texts = texts(
        "Give these changes a ratio of their own, as in 'tpc=T[C>T]W'. Repeat it for more.", "NAME=PATTERN"
    )
    strands: Plain[str] = choice(
        "shared: both strands have one context ratio. symmetric: the base model is strand-symmetric too. separate: "
        "each strand has its own ratio.",
        CHOICES["strands"],
        SubstitutionSettings.strands,
    )
    frequencies: Plain[str] = choice(
        "The base model's frequencies. auto estimates them, except with independent sites or GTR on a pair.",
        CHOICES["frequencies"],
        SubstitutionSettings.frequencies,
    )
    method: Plain[str] = choice(
        "Maximum likelihood by Monte Carlo EM, or the posterior by Gibbs sampling.",
        CHOICES["method"],
        SubstitutionSettings.method,
    )
    tolerance: Plain[float] = number(
        "The Monte Carlo error at which EM stops, in standard errors. Half takes up to four times as long.",
        SubstitutionSettings.tolerance,
    )
    max_sweeps: Plain[int] = integer(
        "The total number of Gibbs sweeps at which EM gives up.", SubstitutionSettings.max_sweeps
    )
    ancestors: Plain[str] = choice(
        "The sites whose ancestral probabilities are listed. uncertain lists those under 0.99.",
        CHOICES["ancestors"],
        SubstitutionSettings.ancestors,
    )
    shard: ShardOption = shard_option("chains or whole fits")


def load_tree(tree: str, run: Run) -> Tree:
    """Read a Newick tree from a file, or from the text itself."""
    from bayesgen_cli.io.newick import is_written_out, read_tree

    run.add_inputs([] if is_written_out(tree) else [tree])
    return read_tree(tree)


def _with_tree_and_ancestor_files(run: Run, result: Result) -> Result:
    """Have the tree written as Newick, and the table of ancestral sequences as FASTA in place of a TSV."""
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.io.result import table_path

    if run.out is None:
        return result
    tables = dict(result.tables)
    run.also_write(_TREE, lambda path: path.write_text(result.record["tree"] + "\n", encoding="utf-8"))
    if (ancestors := tables.pop("sequences", None)) is not None:
        run.also_write(_ANCESTORS, lambda path: write_fasta(path, ancestors.iter_rows()))
    elif table_path(run.out, "ancestors").exists():  # An earlier run's sequences would be taken for this one's.
        run.after_writing(partial(Path(run.out + _ANCESTORS).unlink, missing_ok=True))
    return replace(result, tables=tables)


@analysis("subst-em", SubstitutionOptions, _EXAMPLES, checks=True)
def subst_em(options: SubstitutionOptions, run: Run) -> Work:
    """Substitution rates that depend on the neighbouring bases, such as the CpG effect.

    With --out, the fitted tree also goes to PREFIX.tree.nwk, and the ancestors to PREFIX.ancestors.fa.
    """
    settings = options.settings(SubstitutionSettings, contexts=options.context)
    checkpoint = run.checkpoint()
    chain_options = ("chains", "iterations", "burn_in", "max_iterations")
    options.refuse(settings.method == "em", "is only for --method bayes", *chain_options)
    without_em = settings.method == "bayes" or settings.independent
    options.refuse(without_em, "is only for --method em with a context", "max_sweeps")
    if not run.keeps_every_table:
        options.refuse(settings.ancestors != "none", "needs --out", "ancestors")
        settings = replace(settings, ancestors="none")

    from bayesgen_cli.io.alignment import read_alignment
    from bayesgen_cli.models.substitution.api import TABLES, check_alignment, plan_subst_em

    run.add_inputs(options.alignment)
    tree = None if options.tree is None else load_tree(options.tree, run)
    run.check_out(TABLES, draws=settings.method == "bayes", others=[_TREE, _ANCESTORS])
    checkpoint.refuse_to_overwrite()
    alignment = read_alignment(options.alignment)
    if run.checking:
        return check_alignment(alignment, tree, settings)
    stages = plan_subst_em(alignment, tree, settings, options.sampling, threads=run.threads, checkpoint=checkpoint)
    return stages.then(partial(_with_tree_and_ancestor_files, run))
