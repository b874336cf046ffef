"""`bayesgen ldsc scores`."""

from dataclasses import replace
from pathlib import Path

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, genotype_options
from bayesgen_cli.commands.ld_options import window_options
from bayesgen_cli.commands.ldsc.output import finish
from bayesgen_cli.commands.ldsc.score_options import annotation_options
from bayesgen_cli.commands.options import refuse, typed
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.ld.window import Window

_EXAMPLES = """\b
Examples:
  bayesgen ldsc scores --geno panel.22 --window-cm 1 --out scores.22
  bayesgen ldsc scores --geno panel --annot enhancers.bed --annot coding.bed --print-snps hm3.txt --out model
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@genotype_options
@window_options
@annotation_options
@click.option(
    "--base/--no-base",
    default=None,
    show_default="with BED files and tables",
    help="Add an annotation that every variant has.",
)
@click.option("--print-snps", metavar="FILE", help="Write only these variants' scores. All variants still add to them.")
@click.option(
    "--pq-exp", type=click.FloatRange(-2, 2), default=0.0, help="Weight each variant by this power of f(1 - f)."
)
@click.option("--per-allele", is_flag=True, help="The same as --pq-exp 1.")
@click.option("--l2", is_flag=True, hidden=True, expose_value=False)
@options.out
@shard_option("windows")
@options.common
def command(
    genotype_input: GenotypeInput,
    window: Window,
    annot: tuple[str, ...],
    thin_annot: bool,
    base: bool | None,
    print_snps: str | None,
    pq_exp: float,
    per_allele: bool,
    out: str | None,
    threads: int,
) -> None:
    """LD scores, plain or by annotation.

    With --out, ldsc's own files are written too: PREFIX.l2.ldscore.gz, .l2.M and .l2.M_5_50, and with annotations
    PREFIX.annot.gz and PREFIX.frq.
    """
    import numpy as np
    import polars as pl

    from bayesgen_cli.data.lookup import rows_of
    from bayesgen_cli.io.genotypes import read_genotypes
    from bayesgen_cli.io.id_tables import read_variant_list
    from bayesgen_cli.io.ldsc import write
    from bayesgen_cli.models.ld.build import ld_from_genotypes
    from bayesgen_cli.models.ldsc.scores import score_tables

    refuse([] if annot else typed("--thin-annot", "--base"), "needs --annot")
    refuse(typed("--pq-exp") * per_allele, "is what --per-allele sets")
    run = Run(out)
    run.check_out(["scores", "counts"])
    everything = read_genotypes(genotype_input.geno, threads=threads, settings=genotype_input.settings())
    run.add_inputs([*everything.sources, *genotype_input.lists, print_snps])
    genotypes, annotations = genotype_input.select(everything, threads), None
    listed = None if print_snps is None else read_variant_list(print_snps, genotypes.variants["variant"])
    if annot:
        from bayesgen_cli.io.ldsc.annot import read_annotation_set

        found = read_annotation_set(annot, genotypes, thin=thin_annot, thin_rows=everything.variants, base=base)
        run.add_inputs(found.sources)
        genotypes, annotations = replace(genotypes, dropped=pl.concat([genotypes.dropped, found.dropped])), found.table
    own = Path(f"{out}{write.ANNOTATION_ENDINGS[0]}")
    # ldsc's habit is to name the scores after their .annot file, which then needs no writing.
    in_place = len(annot) == 1 and own.exists() and own.samefile(found.sources[0]) and not base
    endings = write.ANNOTATION_ENDINGS[in_place:] if annot and not (pq_exp or per_allele) else ()
    run.check_out([], others=[*write.SCORE_ENDINGS, *endings])

    panel = ld_from_genotypes(genotypes, window, threads=threads)
    result, scores = score_tables(panel, annotations, listed=listed, pq_exp=per_allele or pq_exp, threads=threads)
    writers = dict(write.score_files(scores.scores, scores.over_all)) if out else {}
    if out and endings and annotations is not None:
        variants = everything.variants if in_place else genotypes.variants
        # A variant that is not in the panel counts as rare.
        freq = np.append(panel.variants["freq"], 0)[rows_of(variants["variant"], panel.variants["variant"])]
        writers[write.FRQ] = write.frq_file(variants, freq, panel.n_samples)
        writers |= {} if in_place else {endings[0]: write.annot_file(variants, annotations)}
    finish(run, result, writers)
