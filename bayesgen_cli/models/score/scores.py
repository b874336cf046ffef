"""Polygenic scores: matching weights to genotypes, summing them, and reporting how much of the score that covers.

`weights.table` has a row for each weight. Its columns `GENOTYPE_WEIGHTS` are the values for 0, 1 and 2 copies of its
effect allele, and `unusable` is null or says why the row cannot be scored. `match.pairs` joins a `row` of that table to
an `index` among the genotypes' variants. A pair is `swapped` if the two count opposite alleles, and `flipped` if they
are on opposite strands. `COUNTED` stands for the allele of a marker table that does not name them.
"""

from dataclasses import asdict

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.alleles import ABSENT, AlleleMatch, match_alleles, variant_labels
from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.data.frequencies import could_be_mafs, mirrored_share, recoded_to_minor_share
from bayesgen_cli.data.genotypes import COUNTED, Genotypes
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.weights import GENOTYPE_WEIGHTS, ScoreWeights, weights_from_effects
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.models.score import coverage
from bayesgen_cli.models.score.multiallelic import counting_reference, ready_to_match
from bayesgen_cli.models.score.sums import frequencies, plan_weighted_sums
from bayesgen_kernels.arrays import Bools, Floats

_PLINK_HUMAN_CODES = {"X": "23", "Y": "24", "XY": "25", "MT": "26"}
_MAX_FREQUENCIES_COMPARED = 2000


def _with_plink_codes(table: pl.DataFrame, genotypes: Genotypes) -> pl.DataFrame:
    """Relabel X, Y, XY and MT as PLINK's 23 to 26, where the genotypes use those numbers."""
    genotyped = set(genotypes.variants.select(chromosome_key(pl.col("chrom").unique())).to_series())
    codes = {name: code for name, code in _PLINK_HUMAN_CODES.items() if code in genotyped and name not in genotyped}
    return table.with_columns(pl.col("chrom").replace(codes)) if codes else table


def _check_additive(weights: ScoreWeights, genotypes: Genotypes, rows: pl.Series, by_genotype: Floats) -> None:
    """Stop if any weights are not linear in the allele count, since dosages cannot give those."""
    weight0, weight1, weight2 = by_genotype.T
    non_additive = np.abs(weight0 + weight2 - 2 * weight1) > 1e-9 * np.abs(by_genotype).max(axis=1, initial=0)
    if non_additive.any():
        raise InputError(
            f"{weights.source}: {examples(variant_labels(weights.table[rows.filter(non_additive)]))}: dominant, "
            f"recessive and per-genotype weights need calls, and {genotypes.name} holds dosages. Score hard calls "
            "instead."
        )


def _compare_frequencies(weights: ScoreWeights, genotypes: Genotypes, pairs: pl.DataFrame, threads: int) -> None:
    """Stop if the weights' frequencies show that the genotypes count the other allele of many variants."""
    as_written = weights.table["freq"].to_numpy()
    alleles_unnamed = genotypes.variants["effect_allele"][0] == COUNTED
    pairs = pairs.filter(np.isfinite(as_written[pairs["row"].to_numpy()]))
    # Lettered alleles are better evidence than a column that may hold MAFs.
    if pairs.is_empty() or (could_be_mafs(as_written) and not alleles_unnamed):
        return
    pairs = pairs.gather_every(1 + pairs.height // _MAX_FREQUENCIES_COMPARED)
    weight_freq = as_written[pairs["row"].to_numpy()]
    genotype_freq = frequencies(genotypes, pairs["index"].to_numpy().astype(np.int64), threads, min_calls=1)
    weight_freq = np.where(pairs["swapped"].to_numpy(), 1 - weight_freq, weight_freq)
    # This is the share of variants whose frequency is about f in one source and 1 - f in the other, if it is too high.
    share = mirrored_share(weight_freq, genotype_freq)
    if not share and alleles_unnamed:
        share = recoded_to_minor_share(weight_freq, genotype_freq)
    if share:
        advice = (
            "The table does not name its alleles, and must count the same ones as the table that was fitted, whether "
            "or not they are its minor ones. Recode it, or give both tables a column `effect_allele`."
            if alleles_unnamed
            else "Check --column effect_allele= and the genotypes' alleles; if only the frequencies are at fault, give "
            "--column freq=none."
        )
        raise InputError(
            f"{weights.source}: the allele frequencies disagree with {genotypes.name}, which counts the other allele "
            f"at about {share:.0%} of the variants, so those weights would have the wrong sign. {advice}"
        )


def _warnings(covered: coverage.ScoreCoverage, other_build: bool) -> tuple[str, ...]:
    """Warn if the score is partial, or if the weights seem to be on another genome build."""
    warnings = []
    if covered.elsewhere:
        warnings.append(
            f"the score is partial: it holds {covered.share_of_all:.1%} of all the weight, as {covered.elsewhere:,} "
            "variants are on chromosomes that the genotypes lack. Scores of separate chromosomes add up."
        )
    if covered.share < 0.9:
        where = " on the genotypes' chromosomes" * bool(covered.elsewhere)
        warnings.append(
            f"the score is partial: it holds {covered.share:.1%} of the weight{where}, so it is less accurate than "
            "the whole score, and on another scale."
        )
    if other_build:
        warnings.append("the weights' positions are not the genotypes' (another build?), so only IDs were matched.")
    return tuple(warnings)


def plan_score(
    genotypes: Genotypes, weights: ScoreWeights | pl.DataFrame, *, min_matched: float = 0.5, threads: int = 1
) -> Stages[Result]:
    """Compute polygenic scores. The table `scores` has each sample's sum of weights times copies of the effect allele.

    `weights` come from `read_weights`, or are the `effects` table of a fit. A missing call counts as the mean of the
    called samples. It is an error if under `min_matched` of the absolute weight on the genotypes' chromosomes is used.

    Each block of matched variants is a unit of work that can run alone.
    """
    if not 0 <= min_matched <= 1:
        raise SettingError(f"--min-matched is a share from 0 to 1, not {min_matched}.")
    if isinstance(weights, pl.DataFrame):
        weights = weights_from_effects(weights)
    table = _with_plink_codes(weights.table, genotypes) if weights.human else weights.table
    # An unusable row has its ID and position blanked, so that it matches nothing but keeps its row number.
    usable = pl.when(pl.col("unusable").is_null()).then(pl.col("variant", "pos"))
    match = match_alleles(
        *ready_to_match(table.with_columns(usable), genotypes),
        GENOTYPE_WEIGHTS,
        lambda index: frequencies(genotypes, index, threads),
        terms=["term"],
    )
    coverage.refuse_reference_blocks(weights, table.filter(match.reasons == ABSENT), genotypes)
    reasons = coverage.mark_other_chromosomes(match.reasons, table["chrom"], genotypes)
    # An unusable row reports its own reason, unless it is on a chromosome that the genotypes lack.
    reasons = reasons.zip_with(reasons.eq_missing(coverage.ELSEWHERE) | table["unusable"].is_null(), table["unusable"])
    covered = coverage.require(weights, genotypes, reasons, min_matched)
    _compare_frequencies(weights, genotypes, match.pairs, threads)

    by_genotype = table.select(GENOTYPE_WEIGHTS)[match.pairs["row"]].to_numpy()
    # Reversing a swapped pair's weights puts them in terms of copies of the genotypes' allele.
    by_genotype = np.where(match.pairs["swapped"].to_numpy()[:, None], by_genotype[:, ::-1], by_genotype)
    needed = np.flatnonzero(by_genotype.any(axis=1))
    pairs, by_genotype = match.pairs[needed], by_genotype[needed]
    if genotypes.dosages:
        _check_additive(weights, genotypes, pairs["row"], by_genotype)
    matched = genotypes.take_variants(pairs["index"].to_numpy().astype(np.int64))

    def finish(sums: tuple[Floats, Bools]) -> Result:
        """Make the result from the scores, after dropping any variant at which no sample is called."""
        totals, uncalled = sums
        if not uncalled.any():
            return _summarise(genotypes, weights, match, reasons, covered, totals)
        final_reasons = reasons.scatter(pairs["row"].filter(uncalled).sort(), "no sample is called")
        final_coverage = coverage.require(weights, genotypes, final_reasons, min_matched)
        return _summarise(genotypes, weights, match, final_reasons, final_coverage, totals)

    # A swapped weight is on REF, whose copies at a multi-allelic site are 2 less those of all the ALTs.
    recounted = counting_reference(matched, pairs["swapped"].to_numpy())
    return plan_weighted_sums(recounted, by_genotype, threads).then(finish)


def _summarise(
    genotypes: Genotypes,
    weights: ScoreWeights,
    match: AlleleMatch,
    reasons: pl.Series,
    covered: coverage.ScoreCoverage,
    totals: Floats,
) -> Result:
    """Make the result. `reasons` says why each weight was not used, and is null for those that were."""
    swapped, flipped, by_id = (int(match.pairs[name].sum()) for name in ("swapped", "flipped", "by_id"))
    log.info(
        f"Matched {covered.matched:,} of {covered.variants:,} variants, with {covered.share:.1%} of the weight"
        f"{' on the chromosomes covered' * bool(covered.elsewhere)}: {match.pairs.height - by_id:,} by position, "
        f"{swapped:,} with alleles swapped, {flipped:,} on the other strand."
    )
    unused = reasons.is_not_null()
    dropped = pl.DataFrame({"kind": "weight", "id": variant_labels(weights.table.filter(unused))})
    dropped = dropped.with_columns(reason=reasons.filter(unused)).sort("reason", "id")
    methods = Methods(
        f"Scores were the sum, over {covered.matched:,} of {covered.variants:,} variants ({covered.share_of_all:.1%} "
        "of the absolute weight), of each weight times the copies of its effect allele. Variants were matched by ID "
        "or position and by alleles, and missing calls took the mean of the scored samples."
    )
    return Result(
        {"scores": genotypes.samples.select("fid", "iid", score=pl.Series(totals))},
        dropped=pl.concat([genotypes.dropped, dropped]),
        methods=methods,
        warnings=_warnings(covered, match.other_build),
        record={"matching": asdict(covered) | {"by_id": by_id, "swapped": swapped, "flipped": flipped}},
    )


score = run_whole(plan_score)
