"""The saddlepoint correction of a scan's linear tests, for traits whose residuals are not normal."""

import numpy as np

from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.gwas.plain import BETA, EXTRA, SE, Z
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_cli.models.nonnormal.permutation_null import CORRECTED_BEYOND_Z, PermutationNull
from bayesgen_cli.models.nonnormal.proxies import restore_proxies
from bayesgen_kernels.arrays import Floats


def correct_tests(tests: Floats, rows: Rows, null: PermutationNull, ranks: bool) -> None:
    """Shrink one trait's statistics in place. Until `finish_corrections`, `beta / se` is still the model's own."""
    if not ranks:
        tests[Z] = null.corrected_t(rows.variants, tests[Z], tests[EXTRA])
    elif (far := np.flatnonzero(np.abs(tests[Z]) > CORRECTED_BEYOND_Z)).size:
        z = tests[Z, far]
        tests[Z, far] = np.copysign(null.corrected_z(rows.variants.take(far), z, np.abs(z)), z)


def finish_corrections(tests: Floats, genotypes: Genotypes, mean: Floats) -> None:
    """Complete one trait's whole scan in place. Each `beta` stays, and its `se` grows until their ratio is the test."""
    nominal = tests[BETA] / tests[SE]
    tests[Z] = restore_proxies(genotypes, mean, nominal, tests[Z])
    shrunk = np.abs(tests[Z]) < np.abs(nominal) * (1 - 1e-9)
    tests[SE, shrunk] = tests[BETA, shrunk] / tests[Z, shrunk]
