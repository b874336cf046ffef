"""What `check gwas` reports. Nothing is fitted."""

from bayesgen_cli.data.result import Result
from bayesgen_cli.models.findings import Finding, findings_result, trait_findings
from bayesgen_cli.models.gwas.api import Prepared
from bayesgen_cli.models.gwas.cohort import uses_matrix
from bayesgen_cli.models.gwas.given_kinship import usable_matrix
from bayesgen_cli.models.gwas.haplotypes import INBRED_UP_TO, relative_heterozygosity
from bayesgen_cli.models.gwas.kinship import WHOLE, number_parts


def check_gwas(prepared: Prepared) -> Result:
    study, settings = prepared.study, prepared.study.settings
    genotypes, heterozygosity = study.genotypes, relative_heterozygosity(study.genotypes)
    findings: list[Finding] = [
        ("genotypes", "samples", genotypes.n_samples),
        ("genotypes", "variants", genotypes.n_variants),
        ("genotypes", "relative_heterozygosity", f"{heterozygosity:.3f}"),
        ("genotypes", "inbred", "yes" if heterozygosity <= INBRED_UP_TO else "no"),
    ]
    for trait in prepared.traits:
        findings += [row for row in trait_findings(trait) if row[1] != "samples_only_predicted"]
    findings += [
        ("scan", "method", settings.method),
        ("scan", "markers_to_test", study.tested.n_variants),
        ("scan", "passes", len(prepared.cohorts)),
    ]
    if settings.needs_kinship:
        dense = {uses_matrix(cohort.samples.size, settings, study.kinship) for cohort in prepared.cohorts}
        findings.append(("scan", "solver", " and ".join(sorted("exact" if one else "iterative" for one in dense))))
    if study.kinship is not None:
        for cohort in prepared.cohorts:
            usable_matrix(study.kinship, cohort.samples, genotypes.samples["iid"].gather(cohort.samples))
    elif settings.method == "lmm" and settings.loco:
        parts = {*number_parts(genotypes.variants, study.tested.variants)[1].tolist()} - {WHOLE}
        findings.append(("scan", "chromosomes_left_out", len(parts)))
    return findings_result(findings, prepared.dropped({}), prepared.failures.messages)
