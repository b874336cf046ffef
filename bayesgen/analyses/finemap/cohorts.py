"""The data of `finemap --cohort`: several studies, each with a store, a matrix or genotypes for its LD."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.analyses.finemap.inputs import DataOptions
from bayesgen.inputs.cohorts import cohort_studies, load_target
from bayesgen.inputs.locus_ld import load_matrix, refuse_matrix_options
from bayesgen.options import already_loaded
from bayesgen.run import Run
from bayesgen_cli.models.finemap.settings import FinemapSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_matrix import LDMatrix
    from bayesgen_cli.models.finemap.cohorts.study import Cohort
    from bayesgen_cli.models.finemap.study import FinemapStudy


def _open_ld(name: str, options: DataOptions, run: Run) -> LDPanel | LDMatrix | Genotypes:
    """Open one cohort's LD, whose kind is told by its file."""
    from bayesgen_cli.io.genotypes import read_genotypes
    from bayesgen_cli.io.genotypes.locate import names_genotypes
    from bayesgen_cli.io.ld import read_ld
    from bayesgen_cli.io.ld_matrix import is_plain_matrix

    ld: LDPanel | Genotypes | None = already_loaded([name])
    if ld is None and names_genotypes(name):
        ld = read_genotypes([name], threads=run.threads)
    elif ld is None and is_plain_matrix([name]):
        return load_matrix(name, options, run)
    elif ld is None:
        ld = read_ld([name])
    run.add_inputs(ld.sources)
    return ld


def load_pooled_study(options: DataOptions, run: Run) -> tuple[FinemapStudy, list[Cohort]]:
    """Read each cohort's study with its LD. Return their meta-analysis, and the cohorts."""
    from bayesgen_cli.data.cohorts import require_distinct
    from bayesgen_cli.data.ld_matrix import LDMatrix
    from bayesgen_cli.models.finemap.cohorts.study import pool_studies
    from bayesgen_cli.models.finemap.target import study_within_target

    files = cohort_studies(options, run)
    sources = [_open_ld(name, options, run) for name in options.cohort[1::2]]
    if not any(isinstance(ld, LDMatrix) for ld in sources):
        refuse_matrix_options(options)
    studies, target = list(files.each(filtered=False)), load_target(options, run)
    require_distinct(studies)
    settings = options.settings(FinemapSettings)
    return pool_studies(
        [
            (stats, study_within_target(stats, ld, target, settings, options.in_sample, run.threads))
            for stats, ld in zip(studies, sources, strict=True)
        ]
    )
