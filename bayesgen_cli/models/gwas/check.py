"""What `check gwas` reports. Nothing is fitted."""

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.result import Result
from bayesgen_cli.lmm.loco import NO_GROUP, loco_groups
from bayesgen_cli.lmm.supplied_grm import usable_matrix
from bayesgen_cli.models.findings import Finding, findings_result, trait_findings
from bayesgen_cli.models.gwas.api import CheckedGwas, tested_rows
from bayesgen_cli.models.gwas.cohort import first_solver
from bayesgen_cli.models.gwas.haplotypes import INBRED_UP_TO, relative_heterozygosity
from bayesgen_cli.models.gwas.saved import NullModels


def check_gwas(checked: CheckedGwas) -> Result:
    """Report the samples, traits and solver of a scan, and fit nothing."""
    data, settings = checked.data, checked.data.settings
    genotypes, heterozygosity = data.genotypes, relative_heterozygosity(data.genotypes)
    findings: list[Finding] = [
        ("genotypes", "samples", genotypes.n_samples),
        ("genotypes", "variants", genotypes.n_variants),
        ("genotypes", "relative_heterozygosity", f"{heterozygosity:.3f}"),
        ("genotypes", "inbred", "yes" if heterozygosity <= INBRED_UP_TO else "no"),
    ]
    for trait in checked.traits:
        findings += [row for row in trait_findings(trait) if row[1] != "samples_only_predicted"]
    findings += [
        ("scan", "method", settings.method),
        ("scan", "markers_to_test", data.tested.n_variants),
        ("scan", "passes", len(checked.cohorts)),
    ]
    if settings.needs_kinship:
        solvers = {first_solver(cohort.samples.size, data) for cohort in checked.cohorts}
        findings.append(("scan", "solver", " and ".join(sorted(solvers))))
    if data.kinship is not None:
        for cohort in checked.cohorts:
            usable_matrix(data.kinship, cohort.samples, genotypes.samples["iid"].gather(cohort.samples))
    elif settings.method == "lmm" and settings.loco:
        groups = {*loco_groups(genotypes.variants, data.tested.variants)[1].tolist()} - {NO_GROUP}
        findings.append(("scan", "chromosomes_left_out", len(groups)))
    return findings_result(findings, checked.dropped, checked.failures.messages)


def check_saved(models: NullModels, tested: Genotypes) -> Result:
    """Report how some genotypes match a saved null model, and test nothing."""
    rows = tested_rows(models.samples, tested)
    findings: list[Finding] = [
        ("genotypes", "samples", tested.n_samples),
        ("genotypes", "variants", tested.n_variants),
        ("scan", "method", models.settings.method),
    ]
    for fitted in models.cohorts:
        samples = fitted.cohort.samples
        shared = samples.size if rows is None else int((rows[samples] >= 0).sum())
        for name in fitted.cohort.names:
            findings += [(name, "samples_fitted", samples.size), (name, "samples_to_test", shared)]
    return findings_result(findings, tested.dropped)
