"""Readers, for looking at an input or for opening it once and giving it to several analyses."""

from bayesgen.options import FilePath
from bayesgen.results import Result
from bayesgen_cli.data.genotypes import Genotypes as Genotypes
from bayesgen_cli.io import result
from bayesgen_cli.io.genotypes import read_genotypes as read_genotypes
from bayesgen_cli.io.ld import read_ld as read_ld
from bayesgen_cli.io.methylation.read import read_methylation as read_methylation
from bayesgen_cli.io.sumstats import read_sumstats as read_sumstats


def read_result(prefix: FilePath) -> Result:
    """Read the tables, draws and record of a finished run whose `out` was `prefix`."""
    return Result.of(result.read_result(str(prefix)))
