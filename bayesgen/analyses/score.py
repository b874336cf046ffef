"""`score`: polygenic scores from marker effects."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.genotypes import RequiredGenotypeOptions, load_genotypes
from bayesgen.options import Files, Plain, Texts, columns_by_role, files, number, texts
from bayesgen.run import Run

_EXAMPLES = """
    bayesgen score --geno candidates --weights fit.effects.tsv
    bayesgen score --geno cohort.pgen --weights PGS000957.txt.gz --out hypertension
    bayesgen polygenic --geno training --pheno yield.tsv | bayesgen score --geno candidates --weights -
"""


class ScoreOptions(RequiredGenotypeOptions, OutputOptions):
    weights: Files = files(
        "An effects table from `polygenic`, a PGS Catalog scoring file, or a table of ID, allele and weight. "
        "For a score in parts, repeat it or quote a pattern: 'chr{1..22}.txt'.",
        required=True,
        accepted="path, frame, or the Result of polygenic",
    )
    column: Texts = texts(
        "A column of the weights, by name or number, or `none` to ignore one. Repeat it for each role: variant, "
        "chrom, pos, effect_allele, other_allele, weight, odds_ratio or freq.",
        "ROLE=NAME",
        accepted="dict of names by role",
    )
    min_matched: Plain[float] = number(
        "Stop if less than this share of the absolute weight, on the genotypes' chromosomes, is matched.", 0.5, 0, 1
    )
    shard: ShardOption = shard_option("variants")


@analysis("score", ScoreOptions, _EXAMPLES)
def score(options: ScoreOptions, run: Run) -> Work:
    """Apply marker effects to genotypes.

    A sample's score is the sum of each weight times its copies of that weight's effect allele.
    """
    from bayesgen_cli.io.weights import read_weights
    from bayesgen_cli.models.score.scores import plan_score

    columns = columns_by_role(options.column, {"beta": "weight", "id": "variant"})
    run.add_inputs(options.weights)
    run.check_out(["scores"])
    weights = read_weights(options.weights, columns)
    return plan_score(load_genotypes(options, run), weights, min_matched=options.min_matched, threads=run.threads)
