"""A polygenic score's coverage: how many of its variants, and how much of its weight, the genotypes have.

`weights.table` has a row for each variant, whose columns `GENOTYPE_WEIGHTS` are the weights for 0, 1 and 2 copies. A
variant's *absolute weight* is the most that 1 or 2 copies differ from none. `reasons` has an entry for each row: null
if it was matched, and otherwise why not, such as `ABSENT` from the genotypes or an `EXACT_COPY` of another row.
"""

from dataclasses import dataclass

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.alleles import ABSENT, EXACT_COPY, variant_labels
from bayesgen_cli.data.chromosomes import chromosome_key, chromosome_keys
from bayesgen_cli.data.genotypes import ANY_OTHER_ALLELE, Genotypes
from bayesgen_cli.data.weights import GENOTYPE_WEIGHTS, ScoreWeights

ELSEWHERE = "on a chromosome that the genotypes lack"


def mark_other_chromosomes(reasons: pl.Series, chrom: pl.Series, genotypes: Genotypes) -> pl.Series:
    """Change the reason of each absent weight to `ELSEWHERE` if the genotypes lack its whole chromosome.

    A chromosome is covered if the genotypes have its label, or have any of its variants under another.
    """
    absent = (reasons == ABSENT).fill_null(False)
    labels = chrom.filter(absent).drop_nulls().unique().to_frame("chrom")
    if labels.is_empty():
        return reasons
    genotyped = pl.concat([genotypes.variants["chrom"].unique(), chrom.filter(reasons.is_null()).unique()])
    covered = {"0", *genotyped.to_frame("chrom").select(chromosome_key("chrom")).to_series().drop_nulls()}
    lacking = labels.filter(~chromosome_key("chrom").is_in(covered))["chrom"]
    return reasons.set(absent & chrom.is_in(lacking.implode()).fill_null(False), ELSEWHERE)


def refuse_reference_blocks(weights: ScoreWeights, absent: pl.DataFrame, genotypes: Genotypes) -> None:
    """Stop if `absent` weights lie inside a gVCF's runs of reference calls, which spell out only their first base.

    To leave them out would lose just the sites at which the sample has two copies of REF.
    """
    if absent.is_empty():
        return
    blocks = genotypes.variants.filter(pl.col("effect_allele") == ANY_OTHER_ALLELE)
    if blocks.is_empty():
        return
    last = pl.col("variant").str.extract(r":\d+-(\d+)$").cast(pl.Int64)
    blocks = blocks.select(chromosome_keys(blocks["chrom"]), "pos", last=last).drop_nulls().sort("pos")
    placed = absent.with_columns(chromosome_keys(absent["chrom"])).drop_nulls(["chrom", "pos"]).sort("pos")
    # Pair each weight with the last block that starts at or before it.
    placed = placed.join_asof(blocks, on="pos", by="chrom", check_sortedness=False)
    inside = variant_labels(placed.filter(pl.col("pos") <= pl.col("last")))
    if inside.len():
        raise InputError(
            f"{genotypes.name}: {inside.len():,} variants of {weights.source} ({examples(inside)}) lie "
            "inside reference blocks, which do not say what the reference base is. Expand the blocks first, with "
            "`bcftools convert --gvcf2vcf --fasta-ref GENOME.fa`."
        )


@dataclass(frozen=True)
class ScoreCoverage:
    """How many of a score's variants were matched, and how much of its absolute weight."""

    variants: int
    matched: int
    elsewhere: int
    """This counts the variants on chromosomes that the genotypes lack."""
    share: float
    """This is the matched share of the absolute weight on the chromosomes that the genotypes have."""
    share_of_all: float
    """This is the matched share of all the absolute weight."""


def measure(weights: ScoreWeights, reasons: pl.Series) -> ScoreCoverage:
    """Measure the coverage. `reasons` says why each weight was not used, and is null for those that were."""
    weight0, weight1, weight2 = map(pl.col, GENOTYPE_WEIGHTS)
    abs_weights = weights.table.select(
        pl.max_horizontal((weight1 - weight0).abs(), (weight2 - weight0).abs()).fill_null(0)
    ).to_series()
    counted, matched = reasons.ne_missing(EXACT_COPY), reasons.is_null()
    elsewhere = reasons.eq_missing(ELSEWHERE)

    def share(among: pl.Series) -> float:
        """Give the matched share of the weight of the rows `among`, or of their number if they have no weight."""
        # Sorted, so that the order of rows cannot move the last digit.
        matched_weight, total_weight = (float(abs_weights.filter(rows).sort().sum()) for rows in (matched, among))
        return matched_weight / total_weight if total_weight else int(matched.sum()) / max(int(among.sum()), 1)

    if matched.all():
        return ScoreCoverage(abs_weights.len(), abs_weights.len(), 0, 1.0, 1.0)
    return ScoreCoverage(
        int(counted.sum()), int(matched.sum()), int(elsewhere.sum()), share(counted & ~elsewhere), share(counted)
    )


def require(weights: ScoreWeights, genotypes: Genotypes, reasons: pl.Series, min_matched: float) -> ScoreCoverage:
    """Measure the coverage, and stop if nothing matches or under `min_matched` of the weight does."""
    coverage = measure(weights, reasons)
    if coverage.matched and coverage.share >= min_matched:
        return coverage
    counts = reasons.drop_nulls().value_counts().sort("count", "reason", descending=True)
    unused = "; ".join(f"{count:,} {reason}" for reason, count in counts.iter_rows())
    build = f" (the weights are on {weights.build})" if weights.build else ""
    advice = f"Check the IDs, the alleles and the genome build{build}"
    if not coverage.matched:
        raise InputError(
            f"{weights.source}: no variant can be scored in {genotypes.name} ({unused}). The weights have "
            f"{_first_variants(weights.table)}; the genotypes have {_first_variants(genotypes.variants)}. {advice}, or "
            f"give --column."
        )
    unplaced = weights.table["chrom"].is_null().all()
    where = "" if unplaced else " on the genotypes' chromosomes"
    explanation = " The weights name no chromosomes, so all of them count." if unplaced else ""
    raise InputError(
        f"{weights.source}: only {coverage.share:.1%} of the weight{where} matches {genotypes.name} "
        f"(variants: {coverage.matched:,} matched; {unused}).{explanation} {advice}, or accept it by lowering "
        f"--min-matched from {min_matched:g}."
    )


def _first_variants(variants: pl.DataFrame) -> str:
    """List the first few variants, for a message."""
    first = variants.head(3)
    positions = variant_labels(first.with_columns(variant=pl.lit(None, pl.String)))
    return examples(
        f"{name} ({position})" if name else position for name, position in zip(first["variant"], positions, strict=True)
    )
