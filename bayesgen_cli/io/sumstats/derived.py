"""Values that a format gives only indirectly, such as alleles inside an ID or a frequency as a count.

A role is what a column means, such as `beta`. A plain name is a column's name in lower case, without word breaks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.io.table import Table


@dataclass(frozen=True)
class Derived:
    """How to compute one role's values from other columns."""

    description: str
    """Messages call the values this, in place of a column's name."""
    inputs: str
    """These are the plain names of the columns needed. Without them, the role is sought under its usual names."""
    compute: Callable[..., pl.Series]
    """It takes a block of the table, and then the file's own names for `inputs`."""
    numeric: bool = False
    """Its inputs are all numbers, and so may be parsed as they are read, which is quicker."""


def _parts_of_id(column: str, pattern: str) -> dict[str, Derived]:
    """Derive four roles from an ID. `pattern` captures the chromosome, position, REF and ALT, the effect allele."""

    def part(name: str, group: int) -> Derived:
        return Derived(f"the ID's {name}", column, lambda block, ids: block.cells[ids].str.extract(pattern, group))

    roles = {"chrom": "chromosome", "pos": "position", "other_allele": "first allele", "effect_allele": "last allele"}
    return {role: part(name, group) for group, (role, name) in enumerate(roles.items(), 1)}


def _divide_by_twice(block: Table, count: str, total: str) -> pl.Series:
    """Divide the column `count` by twice the column `total`, as an allele count is divided by twice the samples."""
    return block.numbers(count) / (2 * block.numbers(total))


def _neale_cases(block: Table, expected_count: str, maf: str) -> pl.Series:
    """Derive the number of cases from the minor allele's expected count in them, which is 2 * MAF * cases."""
    return _divide_by_twice(block, expected_count, maf).round().fill_nan(None)


def _pan_ukb_p(block: Table, column: str) -> pl.Series:
    """Derive -log10 p. The first release holds p under this name, and the second its natural logarithm."""
    values = block.numbers(column, finite=False)
    return (-values / math.log(10)).zip_with(values < 0, -values.log10())


def _eqtl_alleles(block: Table, alt_count: str, allele_count: str) -> tuple[pl.Series, pl.Series]:
    """Return the counts of ALT and of all alleles, which some of the Catalogue's files have under each other's name."""
    first, second = block.numbers(alt_count), block.numbers(allele_count)
    return first.zip_with(first <= second, second), second.zip_with(first <= second, first)


def _eqtl_frequency(block: Table, *counts: str) -> pl.Series:
    """Compute the ALT allele's frequency from an eQTL table's allele counts."""
    alt, alleles = _eqtl_alleles(block, *counts)
    return alt / alleles


def _root_of_variance(block: Table, column: str) -> pl.Series:
    """Turn variances into standard errors. A negative one stays negative, and so is counted as out of range."""
    variance = block.numbers(column, finite=False)
    return variance.abs().sqrt() * variance.sign()


def _mtag_size(block: Table, se: str, freq: str) -> pl.Series:
    """Return the size of the single-trait study that would be as precise, since MTAG's trait has a variance of 1.

    Its effects are per allele or, with --std_betas, per SD. The right reading is the one that varies less.
    """
    per_sd, frequency = 1 / block.numbers(se) ** 2, block.numbers(freq)
    per_allele = per_sd / (2 * frequency * (1 - frequency))
    log_sds = pl.DataFrame({"per_allele": per_allele, "per_sd": per_sd}).select(pl.all().log().fill_nan(None).std())
    return (per_sd if log_sds.select(pl.col("per_sd") < pl.col("per_allele")).item() else per_allele).round()


def _htp_info(block: Table, info: str, key: str) -> pl.Series:
    """Extract a number from the column of `KEY=VALUE` pairs in REGENIE's --htp output."""
    return block.cells[info].str.extract(rf"(?:^|;){key}=([^;]+)").cast(pl.Float64, strict=False)


def _htp_linear_scale(block: Table, column: str, model: str, controls: str) -> pl.Series:
    """Take the log of an effect or its limit, which is a ratio for every model but linear regression."""
    values = block.numbers(column, finite=False)
    is_ratio = block.cells[model].str.contains("-(FIRTH|SPA|LOG|POISSON|COX)") | block.numbers(controls).is_not_null()
    return values.log().zip_with(is_ratio, values)


def _htp_beta(block: Table, info: str, effect: str, *kind: str) -> pl.Series:
    """Take the effect from `Info` where it is there. Without Firth's correction, `Effect` is a crude odds ratio."""
    return _htp_info(block, info, "REGENIE_BETA").fill_null(_htp_linear_scale(block, effect, *kind))


def _htp_se(block: Table, info: str, lower: str, upper: str, *kind: str) -> pl.Series:
    """Take the standard error from `Info`, or from the interval, which has more digits for a quantitative trait."""
    width = _htp_linear_scale(block, upper, *kind) - _htp_linear_scale(block, lower, *kind)
    has_estimate = _htp_info(block, info, "REGENIE_BETA").is_not_null()
    return _htp_info(block, info, "REGENIE_SE").zip_with(has_estimate, width / (2 * Z_95))


def _htp_total(block: Table, cases: str, controls: str) -> pl.Series:
    """Add the cases and controls. A quantitative trait's samples are all listed as cases."""
    return block.numbers(cases) + block.numbers(controls).fill_null(0)


NEALE = _parts_of_id("variant", r"^(\w+):(\d+):([A-Za-z]+):([A-Za-z]+)$") | {
    "freq": Derived("AC / 2N", "ac ncompletesamples", _divide_by_twice),
    "n_cases": Derived("expected_case_minor_AC / 2 minor_AF", "expectedcaseminorac minoraf", _neale_cases),
}
# Other studies use these columns with IDs of their own. Only GTEx's, which end in the build, promise REF before ALT.
GTEX = _parts_of_id("variantid", r"^(?:chr)?([^_]+)_(\d+)_([A-Za-z]+)_([A-Za-z]+)_b3[78]$")
PAN_UKB = {"neg_log10_p": Derived("-log10 of pval", "pval{}", _pan_ukb_p)}
EQTL_CATALOGUE = {
    "variant": Derived(
        "rsid or variant",
        "rsid variant",
        lambda block, rs, variant_id: block.text(rs).fill_null(block.text(variant_id)),
    ),
    "freq": Derived("ac / an", "ac an", _eqtl_frequency, numeric=True),
    "n": Derived("an / 2", "ac an", lambda block, *counts: _eqtl_alleles(block, *counts)[1] / 2, numeric=True),
}
COLOC = {"se": Derived("the root of varbeta", "varbeta", _root_of_variance)}
MTAG = {"n": Derived("the N that mtag_se implies", "mtagse frq,metafreq", _mtag_size)}
HTP = {
    "beta": Derived("REGENIE_BETA or Effect", "info effect model numcontrols", _htp_beta),
    "se": Derived("REGENIE_SE or the interval", "info lcieffect ucieffect model numcontrols", _htp_se),
    "info": Derived("INFO in Info", "info", lambda block, info: _htp_info(block, info, "INFO")),
    "n": Derived("Num_Cases + Num_Controls", "numcases numcontrols", _htp_total),
}
