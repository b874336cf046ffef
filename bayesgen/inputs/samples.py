"""The options that describe how a study's samples were chosen, which `polygenic` and `gwas` share."""

from bayesgen.options import Options, Plain, choice, number
from bayesgen_cli.lmm.settings import DUPLICATES


class SampleOptions(Options):
    duplicates: Plain[str] = choice(
        "Of samples with the same genotypes, auto analyses one, unless they are replicates of a line or a clone.",
        DUPLICATES,
        "auto",
    )
    pop_prev: Plain[float | None] = number(
        "A binary trait's prevalence in the population. Adds h2_liability.", metavar="K"
    )
