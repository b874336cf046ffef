"""The methods paragraph of a scan, and its warnings."""

from collections.abc import Callable, Iterator, Sequence

from bayesgen_cli.data.result import Methods
from bayesgen_cli.lmm.pcgc import describe_pcgc, sample_scale_note
from bayesgen_cli.models.gwas.cohort import ScanData
from bayesgen_cli.models.gwas.null_fit import MAX_CALIBRATION_ERROR
from bayesgen_cli.models.gwas.passes import CohortResult

_INFLATED_LAMBDA = 1.3
"""A scan that ignores relatedness is warned of when its genomic inflation factor is above this."""
_UNUSABLE_ERROR = 0.2
"""The iterative solver's scan fails if its approximate variances are off by more than this share."""
_MIN_TESTS_FOR_LAMBDA = 1000
"""With fewer tests, the inflation factor is too noisy to warn of."""
_MIN_GRM_VARIANTS = 500
"""A GRM of fewer variants gets a warning."""
_METHODS_WITHOUT_GRM = {
    "linear": Methods("Each variant was tested by linear regression, on the samples in which it was called."),
    "rank": Methods("Each variant was tested by the correlation of its allele count with the trait's ranks."),
}
_WHERE_FIRTH_IS_USED = {
    "never": "",
    "auto": " where maximum likelihood had no finite estimate",
    "always": " throughout",
}


def _mixed_model_sentences(data: ScanData, results: Sequence[CohortResult]) -> Iterator[Methods]:
    """Yield the sentences of the methods paragraph that describe the mixed model."""
    if not all(result.cohort.binary for result in results):
        yield Methods("A linear mixed model was fitted by REML, and gave Wald tests.", ("zhou2012",))
    if any(result.cohort.binary for result in results):
        yield Methods(
            "Binary traits were tested in a logistic mixed model fitted by penalised quasi-likelihood, by score tests "
            "with a saddlepoint approximation.",
            ("chen2016", "zhou2018"),
        )
    computed = any(result.record["kinship_variants"] for result in results)
    source = f"computed from {data.settings.kinship_scale} genotypes" if computed else "supplied"
    left_out = any(result.record["parts_left_out"] for result in results)
    yield Methods(f"The kinship was {source}{', leaving out the tested chromosome' * left_out}.")
    if any(result.record["solver"] == "iterative" for result in results):
        yield Methods("The model was solved by conjugate gradients, with one variance ratio for all variants.")


def _whole_genome_sentences(results: Sequence[CohortResult]) -> Iterator[Methods]:
    """Yield the sentences of the methods paragraph that describe the variational solver."""
    yield Methods(
        "Each variant was given a score test against the residuals of a whole-genome regression that left out its "
        "chromosome. Effects had a mixture of normal priors, whose variances followed an estimated power of "
        "heterozygosity, and were fitted by variational inference. The scores' variances allowed for close relatives.",
        ("loh2015", "erbe2012", "zeng2018", "carbonetto2012"),
    )
    if any(result.cohort.binary for result in results):
        yield Methods(
            "For a binary trait that regression had a probit link, and its fitted risks were the offset of a logistic "
            "score test with a saddlepoint approximation.",
            ("zhou2018",),
        )


def _sentences(data: ScanData, results: Sequence[CohortResult]) -> Iterator[Methods]:
    """Yield a sentence of the methods paragraph for each step that this scan used."""
    settings = data.settings
    if data.fragments is not None:
        yield Methods("The markers were the common haplotypes of short fragments.", ("aranzana2005",))
    if settings.rank_normal:
        yield Methods("Quantitative traits were replaced by the normal quantiles of their ranks.")
    if settings.method == "lmm":
        if regressions := [result for result in results if result.record["solver"] == "variational"]:
            yield from _whole_genome_sentences(regressions)
        if mixed := [result for result in results if result.record["solver"] != "variational"]:
            yield from _mixed_model_sentences(data, mixed)
    elif settings.method == "logistic":
        yield Methods("Each variant was tested by logistic regression, on the samples in which it was called.")
        if where := _WHERE_FIRTH_IS_USED[settings.firth]:
            yield Methods(f"Firth's penalised likelihood ratio was used{where}.", ("firth1993",))
    else:
        yield _METHODS_WITHOUT_GRM[settings.method]
    if any(scan.saddlepoint for result in results for scan in result.scans.values()):
        yield Methods(
            "Where a linear model's residuals were not normal, a p-value was raised to that of a double saddlepoint "
            "approximation to the score's permutation distribution, and the standard error was widened to match.",
            ("skovgaard1987",),
        )
    if settings.pcs:
        yield Methods(f"The kinship's first {settings.pcs} principal components were covariates.", ("price2006",))
    elif n_pcs := max(result.fitted.n_pcs for result in results):
        yield Methods(f"Ancestry principal components (up to {n_pcs}) were covariates.", ("price2006",))
    if settings.pop_prev is not None:
        yield describe_pcgc(settings.pop_prev)
    if settings.genomic_control:
        yield Methods("Statistics were divided by the genomic inflation factor if it was over 1.", ("devlin1999",))
    if settings.permutations:
        yield Methods(
            f"The genome-wide threshold came from {settings.permutations:,} permutations of the whitened residuals "
            "or, in a logistic model, draws of the outcome from the fit without the variant."
        )


def describe_methods(data: ScanData, results: Sequence[CohortResult]) -> Methods:
    """Write the methods paragraph of a scan."""
    return sum(_sentences(data, results), Methods())


def scan_notes(result: CohortResult, trait: int) -> Iterator[str]:
    """Give the log's remarks on one trait: saddlepoint p-values, and the scale of its h2."""
    cohort, name = result.cohort, result.cohort.names[trait]
    if trait in result.scans and result.scans[trait].saddlepoint:
        yield f"The residuals of {name} are not normal with one variance, so its p-values are from the saddlepoint."
    if h2 := result.fitted.h2_liability.get(trait):
        yield f"{name}: h2_liability = {h2.estimate:.3g}, 95% interval {h2.lower:.3g} to {h2.upper:.3g}."
    elif cohort.binary and trait in result.estimates:
        yield f"{name}: {sample_scale_note(float(cohort.values[trait].mean()))}"


def scan_warnings(data: ScanData, result: CohortResult, trait: int, inflation: float, n_tests: int) -> Iterator[str]:
    """Give the warnings about one trait's scan, such as a GRM from too little of the genome."""
    name, markers = result.cohort.names[trait], result.record.get("kinship_variants")
    if isinstance(markers, int) and markers < _MIN_GRM_VARIANTS:
        yield (
            f"the kinship rests on only {markers:,} variants, so it absorbs their effects and misses structure. "
            "Give the whole genome, and choose what is tested with --region."
        )
    elif span := result.record.get("kinship_region_bp"):
        yield (
            f"the kinship rests on one region of {span / 1e6:.2g} Mb, so it absorbs that region's effects and misses "
            "structure. Unless that is the whole genome, give the whole and use --region, or give --kinship."
        )
    if data.settings.method != "lmm" and inflation > _INFLATED_LAMBDA and n_tests >= _MIN_TESTS_FOR_LAMBDA:
        yield (
            f"the tests of {name!r} are inflated (lambda_gc {inflation:.2f}), as population structure would make "
            "them. --method lmm allows for it."
        )
    if MAX_CALIBRATION_ERROR < _calibration_error(result, trait) <= _UNUSABLE_ERROR:
        yield _uneven_relatedness_warning(result, trait)


def scan_failures(
    data: ScanData, result: CohortResult, trait: int, loses_every_hit: Callable[[], bool]
) -> Iterator[str]:
    """Give the reasons, if any, why a trait's tests cannot be trusted."""
    if _calibration_error(result, trait) > _UNUSABLE_ERROR:
        yield _uneven_relatedness_warning(result, trait)
    span = result.record.get("kinship_region_bp")
    if data.settings.method == "lmm" and data.settings.loco and span and loses_every_hit():
        yield (
            f"the GRM rests on one region of {span / 1e6:.2g} Mb, and absorbed its significant association with "
            f"{result.cohort.names[trait]!r}. Give the whole genome with --region, or --kinship, or --method linear "
            "for unrelated samples. If the region is the whole genome, give --no-loco."
        )


def _calibration_error(result: CohortResult, trait: int) -> float:
    """Give the relative error of a trait's chi-squares under the iterative solver, and 0 if there is no such fit."""
    return result.estimates[trait].calibration_error if trait in result.estimates else 0.0


def _uneven_relatedness_warning(result: CohortResult, trait: int) -> str:
    """Write the warning that the iterative solver's single variance ratio fits the variants poorly."""
    return (
        f"relatedness is uneven, so the iterative solver's chi-squares for {result.cohort.names[trait]!r} are off by "
        f"about {_calibration_error(result, trait):.0%} either way. The p-values allow for that, at some "
        "cost in power. Give --solver exact, or leave out --no-loco."
    )
