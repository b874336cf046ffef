"""Fine-mapping each gene or trait of a long table by itself, in one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.alleles import variant_labels
from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.models.finemap.api import StudyLoci, find_loci, plan_locus_fits, result_of, start_job
from bayesgen_cli.models.finemap.method import Method
from bayesgen_cli.models.finemap.outcome import LocusOutcome
from bayesgen_cli.models.finemap.regions import named_regions
from bayesgen_cli.models.finemap.study import FinemapStudy, LdReference, study_of_sumstats
from bayesgen_cli.models.finemap.tables import gather_draws

_MAX_MESSAGES = 10


@dataclass(frozen=True)
class Genes:
    """A study for each gene or trait of a long table."""

    studies: Mapping[str, FinemapStudy]
    column: str
    """Tables name each study in this column, which is `gene` or `trait`."""
    errors: Mapping[str, InputError]
    """These say why some genes have no study."""
    dropped: pl.DataFrame

    @property
    def variants(self) -> pl.Series:
        """List the variants of all the genes, each once."""
        return pl.concat(study.table["variant"] for study in self.studies.values()).unique(maintain_order=True)

    def with_scores(self, scores: pl.DataFrame) -> "Genes":
        """Give each gene's study its functional scores, as `FinemapStudy.with_scores` does."""
        used = scores["variant"].is_in(self.variants.implode())
        dropped = dropped_rows("scored variant", scores["variant"].filter(~used).sort(), "not in the data")
        scores = scores.filter(used)
        studies = {
            name: study.with_scores(scores.filter(pl.col("variant").is_in(study.table["variant"].implode())))
            for name, study in self.studies.items()
        }
        return replace(self, studies=studies, dropped=pl.concat([self.dropped, dropped]))


def _spans(traits: Sequence[SumStats], variants: pl.DataFrame) -> dict[int, tuple[int, int]]:
    """Return, by gene's number, the range of the reference's variants that holds the gene's IDs or positions.

    One join finds them all, so that the time does not grow as the genes times the size of the reference.
    """
    rows = pl.concat(
        stats.table.select(variant_labels(stats.table), "chrom", "pos", gene=number)
        for number, stats in enumerate(traits)
    )
    variants = variants.with_row_index("index")
    matches = [rows.join(variants, "variant").select("gene", "index")]
    if {"chrom", "pos"} <= set(variants.columns):
        gene_rows, reference_rows = (table.with_columns(chromosome_keys(table["chrom"])) for table in (rows, variants))
        matches.append(gene_rows.join(reference_rows, ["chrom", "pos"]).select("gene", "index"))
    spans = pl.concat(matches).group_by("gene").agg(start=pl.col("index").min(), stop=pl.col("index").max() + 1)
    return {gene: (start, stop) for gene, start, stop in spans.iter_rows()}


def genes_of_sumstats(
    traits: Sequence[SumStats],
    ld: LDPanel | LDMatrix | Genotypes | None = None,
    in_sample: bool = False,
    threads: int = 1,
) -> Genes:
    """Make a study of each of `traits`, which come from `read_traits`, as `study_of_sumstats` does for one.

    A gene that has no variant left, or none in the LD, is counted as dropped. An error in one gene is kept, to be
    reported with the results. It is raised only if no gene is usable, or if no gene matches the LD at all.
    """
    reference = None if ld is None else LdReference.of(ld, threads)
    column = traits[0].name_column or "trait"
    spans = {} if reference is None else _spans(traits, reference.variants)
    dropped = [] if reference is None else [reference.ld.dropped]
    if reference is not None:
        # Clear the reference's dropped variants, or else every gene would list them.
        reference = replace(reference, ld=replace(reference.ld, dropped=dropped[0].clear()))
    studies, errors = {}, {}
    for number, stats in enumerate(traits):
        # If no gene matches the LD, `study_of_sumstats` goes on to raise an error that names the cause.
        if stats.table.is_empty() or (spans and number not in spans):
            dropped += [stats.dropped, dropped_rows(column, [stats.name], "no variant is left, or is in the LD")]
            continue
        local_ld = replace(reference, span=spans[number]) if reference and spans else reference
        try:
            studies[stats.name] = study_of_sumstats(stats, local_ld, in_sample, threads)
        except InputError as error:
            if reference and not spans:
                raise
            errors[stats.name] = error
    if not studies:
        raise next(iter(errors.values()))
    return Genes(studies, column, errors, pl.concat([traits[0].dropped.clear(), *dropped]))


def _in_regions(study: FinemapStudy, regions: Sequence[str]) -> list[str]:
    """Return the regions that hold any of the gene's variants."""

    def holds_variants(text: str) -> bool:
        try:
            return named_regions(study.table, [text], study.source, ordered=True)[0].rows.size > 0
        except SettingError:
            raise
        except InputError:
            return False

    return list(filter(holds_variants, regions))


def _by_gene(messages: Mapping[str, Sequence[str]], column: str) -> Iterator[str]:
    """Give each message once, with the genes that have it."""
    genes: dict[str, list[str]] = {}
    for name, gene_messages in messages.items():
        for message in gene_messages:
            genes.setdefault(message, []).append(name)
    for message, names in list(genes.items())[:_MAX_MESSAGES]:
        yield f"{len(names):,} {column}{'s' * (len(names) != 1)} ({examples(names)}): {message}"
    if len(genes) > _MAX_MESSAGES:
        yield f"{len(genes) - _MAX_MESSAGES:,} more are not shown. Give --study for those of one {column}."


def _stacked(results: Mapping[str, Result], column: str) -> dict[str, pl.DataFrame]:
    """Stack the genes' tables, with each gene's name in a last column."""
    parts: dict[str, list[pl.DataFrame]] = {}
    for gene, result in results.items():
        for name, table in result.tables.items():
            parts.setdefault(name, []).append(table.with_columns(pl.Series(column, [gene] * table.height, pl.String)))
    tables = {name: pl.concat(each, how="diagonal_relaxed") for name, each in parts.items()}
    return {name: table.select(pl.exclude(column), column) for name, table in tables.items()}


def plan_finemap_genes(genes: Genes, method: Method, regions: Sequence[str] = (), **options: Any) -> Stages[Result]:
    """Plan to fine-map each gene by itself, in those of `regions` where it has variants.

    The options are those of `finemap`. Each locus of each gene is one unit of work, which a shard can run alone. Every
    table of the result gains a column for the gene, whose name also starts the name of each of its loci.
    """
    job = start_job(method, **options)
    by_gene: dict[str, StudyLoci] = {}
    errors = dict(genes.errors)
    used: set[str] = set()
    for name, study in genes.studies.items():
        gene_regions = _in_regions(study, regions)
        used.update(gene_regions)
        # Where the builds differ, planning stops the run.
        if regions and not gene_regions and not (study.ld and study.ld.other_build):
            continue
        try:
            study_loci = find_loci(study, method, gene_regions or regions, job)
        except SettingError:
            raise
        except InputError as error:
            errors[name] = error
            continue
        by_gene[name] = replace(
            study_loci, regions=[replace(region, name=f"{name}@{region.name}") for region in study_loci.regions]
        )
    if empty := [text for text in regions if text not in used]:
        raise InputError(f"--region {empty[0]} holds no variant of any {genes.column}. Check it and the genome build.")
    if not by_gene:
        raise next(iter(errors.values()))
    log.info(f"Each of {len(by_gene):,} {genes.column}s is mapped by itself.")

    return plan_locus_fits(list(by_gene.values())).then(partial(_summarise, genes, by_gene, errors))


def _summarise(
    genes: Genes, by_gene: Mapping[str, StudyLoci], errors: Mapping[str, InputError], outcomes: list[list[LocusOutcome]]
) -> Result:
    """Stack the results of the genes. `errors` are those of the genes that could not be mapped."""
    results = {
        name: result_of(study_loci, gene_outcomes)
        for (name, study_loci), gene_outcomes in zip(by_gene.items(), outcomes, strict=True)
    }
    tables = _stacked(results, genes.column)
    # The longest methods paragraph stands for all, since some sentences apply only to some genes.
    representative = max(results.values(), key=lambda gene_result: len(gene_result.methods.text))
    failures = {name: [str(error)] for name, error in errors.items()}
    failures |= {name: list(result.failures) for name, result in results.items()}
    totals = {
        key: sum(gene_result.record[key] for gene_result in results.values())
        for key in representative.record
        if key.startswith("n_")
    }
    return Result(
        tables,
        gather_draws(
            [region for study_loci in by_gene.values() for region in study_loci.regions],
            [outcome for gene_outcomes in outcomes for outcome in gene_outcomes],
        ),
        pl.concat([genes.dropped, *(result.dropped for result in results.values())]),
        representative.methods,
        tuple(_by_gene(failures, genes.column)),
        tuple(_by_gene({name: result.warnings for name, result in results.items()}, genes.column)),
        {**representative.record, **totals},
    )


finemap_genes = run_whole(plan_finemap_genes)
