"""Fitting the null models of a pool: large cohorts that share their PCs, relatives and whole-genome regression."""

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.models.gwas.cohort import GwasData
from bayesgen_cli.models.gwas.fitted import FittedCohort
from bayesgen_cli.models.gwas.relatedness import Relatedness
from bayesgen_cli.models.gwas.whole_genome.fit import fit_whole_genome
from bayesgen_cli.models.gwas.whole_genome.pool import Pool
from bayesgen_cli.models.gwas.whole_genome.structure import MIN_VARIANTS_PER_HALF, find_structure, split_genome


def _report_fallback(data: GwasData, reason: str) -> None:
    """Say why the mixed model is used instead, or stop if the user chose the variational solver."""
    if data.settings.solver == "variational":
        raise InputError(f"{data.genotypes.name}: --solver variational cannot be used, as {reason}. Leave it out.")
    log.info(f"The mixed model takes the place of the whole-genome regression, as {reason}.")


def fit_pool(data: GwasData, pool: Pool, relatedness: Relatedness, randomness: SampleRandomness) -> list[FittedCohort]:
    """Fit the pool's cohorts, without any traits that need the mixed model."""
    markers = relatedness.markers
    assert markers is not None
    if (halves := split_genome(markers)) is None:
        _report_fallback(data, f"each of two sets of chromosomes must have {MIN_VARIANTS_PER_HALF:,} common variants")
        return []
    structure = relatedness.once("structure", lambda: find_structure(data, pool.joined, markers, halves, randomness))
    pcs, relatives = structure.pcs, structure.relatives
    if structure.highly_related:
        _report_fallback(data, "the samples are related well beyond small families")
        return []
    n_pcs = 0 if pcs is None else pcs.shape[1]
    log.info(f"Added {n_pcs} principal component(s), and found {len(relatives.pairs):,} pair(s) of close relatives.")
    all_fits = fit_whole_genome(
        pool if pcs is None else pool.with_pcs(pcs), relatedness, relatives, randomness, data.threads
    )
    fitted = []
    for cohort, fits in zip(pool.cohorts, all_fits, strict=True):
        if failed := [name for trait, name in enumerate(cohort.names) if trait not in fits]:
            _report_fallback(data, f"the fit of {examples(failed)} did not converge")
        if fits:
            rows = pool.rows(cohort)
            own_relatives = relatives.among(rows)
            fitted.append(
                FittedCohort(
                    cohort.only(list(fits)),
                    None if pcs is None else pcs[rows],
                    dict(enumerate(fits.values())),
                    relatedness.loco,
                    record=relatedness.record | {"pairs_of_relatives": len(own_relatives.pairs)},
                    relatives=own_relatives,
                )
            )
    return fitted
