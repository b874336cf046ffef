"""`ldsc scores`: LD scores from genotypes, plain or by annotation."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from bayesgen.analyses.ldsc.options import write_ldsc_files
from bayesgen.analyses.ldsc.reference import AnnotationOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import RequiredGenotypeOptions, apply_filters, open_genotypes
from bayesgen.inputs.ld import WindowOptions
from bayesgen.options import File, Plain, Switch, file, number, switch
from bayesgen.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.models.ldsc.scores import PanelScores

_EXAMPLES = """
    bayesgen ldsc scores --geno panel.22 --window-cm 1 --out scores.22
    bayesgen ldsc scores --geno panel --annot enhancers.bed --annot coding.bed --print-snps hm3.txt --out model
"""


class LdScoreOptions(RequiredGenotypeOptions, WindowOptions, AnnotationOptions, OutputOptions):
    base: Plain[bool | None] = switch(
        "Add an annotation that every variant has.", None, negatable=True, shown_default="with BED files and tables"
    )
    print_snps: File = file("Write only these variants' scores. All variants still add to them.")
    pq_exp: Plain[float] = number("Weight each variant by this power of f(1 - f).", 0.0, -2, 2)
    per_allele: Switch = switch("The same as --pq-exp 1.")
    l2: Switch = switch("ldsc's name for this command. It changes nothing.")
    shard: ShardOption = shard_option("windows")


@analysis("ldsc scores", LdScoreOptions, _EXAMPLES)
def ldsc_scores(options: LdScoreOptions, run: Run) -> Work:
    """LD scores, plain or by annotation.

    With --out, ldsc's own files are written too: PREFIX.l2.ldscore.gz, .l2.M and .l2.M_5_50, and with annotations
    PREFIX.annot.gz and PREFIX.frq.
    """
    import numpy as np
    import polars as pl

    from bayesgen_cli.data.lookup import rows_of
    from bayesgen_cli.io.id_tables import read_variant_list
    from bayesgen_cli.io.ldsc import write
    from bayesgen_cli.models.ld.build import ld_from_genotypes
    from bayesgen_cli.models.ldsc.scores import plan_score_tables

    window, pq_exp = options.window, options.per_allele or options.pq_exp
    options.refuse(not options.annot, "needs --annot", "thin_annot", "base")
    options.refuse(options.per_allele, "is what --per-allele sets", "pq_exp")
    run.check_out(["scores", "counts"])
    unfiltered = open_genotypes(options, run)
    run.add_inputs([options.print_snps])
    genotypes = apply_filters(options, run, unfiltered)
    annotations = None
    in_place = False
    listed = (
        None if options.print_snps is None else read_variant_list(options.print_snps, genotypes.variants["variant"])
    )
    if options.annot:
        from bayesgen_cli.io.ldsc.annot import read_annotation_set

        annotation_set = read_annotation_set(
            options.annot, genotypes, thin=options.thin_annot, thin_rows=unfiltered.variants, base=options.base
        )
        run.add_inputs(annotation_set.sources)
        genotypes = replace(genotypes, dropped=pl.concat([genotypes.dropped, annotation_set.dropped]))
        annotations = annotation_set.table
        # ldsc's habit is to name the scores after their .annot file, which then needs no writing.
        annot_output = Path(f"{run.out}{write.ANNOTATION_ENDINGS[0]}")
        in_place = (
            len(options.annot) == 1
            and annot_output.exists()
            and annot_output.samefile(annotation_set.sources[0])
            and not options.base
        )
    endings = write.ANNOTATION_ENDINGS[in_place:] if options.annot and not pq_exp else ()
    run.check_out([], others=[*write.SCORE_ENDINGS, *endings])
    panel = ld_from_genotypes(genotypes, window, threads=run.threads)

    def with_ldsc_files(computed: tuple[Result, PanelScores]) -> Result:
        result, scores = computed
        if run.out:
            write_ldsc_files(run, write.score_files(scores.scores, scores.over_all))
        if run.out and endings and annotations is not None:
            variants = unfiltered.variants if in_place else genotypes.variants
            # A variant that is not in the panel counts as rare.
            freq = np.append(panel.variants["freq"], 0)[rows_of(variants["variant"], panel.variants["variant"])]
            run.also_write(write.FRQ, write.frq_file(variants, freq, panel.n_samples))
            if not in_place:
                run.also_write(endings[0], write.annot_file(variants, annotations))
        return result

    return plan_score_tables(panel, annotations, listed=listed, pq_exp=pq_exp, threads=run.threads).then(
        with_ldsc_files
    )
