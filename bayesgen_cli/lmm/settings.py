"""The settings about a study's samples that `polygenic` and `gwas` share. It is light, since `--help` loads it."""

from bayesgen_cli.base.errors import SettingError

DUPLICATES = ("auto", "drop", "keep")
"""What may become of samples that have the same genotypes."""
MIN_RELATEDNESS = 2**-3.5
"""Close relatives have a relatedness, which is twice the kinship, above this. It is between degrees 3 and 4."""


def check_prevalence(prevalence: float | None) -> None:
    """Stop unless a prevalence, if there is one, is between 0 and 1."""
    if prevalence is not None and not 0 < prevalence < 1:
        raise SettingError(f"--pop-prev is {prevalence:g}. Give a number between 0 and 1: 0.01 for 1%.")
