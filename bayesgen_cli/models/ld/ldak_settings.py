"""The LDAK model's choices. Light enough for commands to read their defaults from."""

from bayesgen_cli.base.errors import SettingError

DEFAULT_ALPHA = -0.25
"""LDAK recommends this power of the heterozygosity for human traits."""
ALPHA_RANGE = (-2.0, 1.0)
"""alpha is given or estimated within this range."""
COMPUTED_WEIGHTS = ("thin", "classic")
WEIGHTS_KB = 100
"""LD weights are computed within this distance, as LDAK-Thin's are."""


def check_alpha(alpha: float | None) -> None:
    """Stop if a given alpha is outside `ALPHA_RANGE`."""
    if alpha is not None and not ALPHA_RANGE[0] <= alpha <= ALPHA_RANGE[1]:
        raise SettingError(f"--alpha is {alpha}. Give a number from {ALPHA_RANGE[0]:g} to {ALPHA_RANGE[1]:g}.")
