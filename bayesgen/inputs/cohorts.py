"""The options that name several cohorts' studies, each with its own LD, and the genotypes that a score is meant for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions
from bayesgen.options import Files, Option, Source, already_loaded, files
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.sumstats import SumStats

Pairs: TypeAlias = "Option[Sequence[tuple[Source, Source]] | None, tuple[str, ...]]"


class CohortOptions(SumstatsOptions):
    cohort: Pairs = files(
        "One ancestry's summary statistics and its LD store. Repeat it, in place of --sumstats and --ld. --n and "
        "--study then take a value for each, and --column 2:ROLE=NAME is for the second alone.",
        "SUMSTATS LD",
        n_values=2,
        accepted="list of (summary statistics, LD) pairs",
    )
    target: Files = files(
        "Fit only the variants that these genotypes have, since they are the ones to be scored.",
        "GENO",
        accepted="path, list of paths, or Genotypes",
    )


def cohort_studies(options: CohortOptions, run: Run) -> StudyFiles:
    """Give the files of the cohorts' studies, one for each `--cohort`."""
    # The pairs arrive as one flat list.
    studies = StudyFiles(options, run, options.cohort[::2])
    if 2 * len(studies.paths) != len(options.cohort):
        raise SettingError("each --cohort takes one study and its LD. Repeat it for each cohort.")
    return studies


def load_cohorts(options: CohortOptions, run: Run) -> list[tuple[SumStats, LDPanel]]:
    """Read each cohort's summary statistics, with ldsc's quality filters, and open its LD store."""
    from bayesgen_cli.io.ld import read_ld

    studies = cohort_studies(options, run)
    # From Python, a name may stand for an object that is already in memory.
    panels = [already_loaded([name]) or read_ld([name]) for name in options.cohort[1::2]]
    run.add_inputs(source for panel in panels for source in panel.sources)
    return list(zip(studies.each(), panels, strict=True))


def load_target(options: CohortOptions, run: Run) -> pl.DataFrame | None:
    """Give the variants of `--target`, or None if it was not given."""
    if not options.target:
        return None
    from bayesgen_cli.io.genotypes import read_genotypes

    genotypes = already_loaded(options.target) or read_genotypes(options.target, threads=run.threads)
    run.add_inputs(genotypes.sources)
    return genotypes.variants
