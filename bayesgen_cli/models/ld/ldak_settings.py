"""The LDAK model's choices. Light enough for commands to read their defaults from."""

from bayesgen_cli.base.errors import SettingError

DEFAULT_ALPHA = -0.25
ALPHA_RANGE = (-2.0, 1.0)
COMPUTED_WEIGHTS = ("thin", "classic")
WEIGHTS_KB = 100


def check_alpha(alpha: float | None) -> None:
    if alpha is not None and not ALPHA_RANGE[0] <= alpha <= ALPHA_RANGE[1]:
        raise SettingError(f"--alpha is {alpha}. Give a number from {ALPHA_RANGE[0]:g} to {ALPHA_RANGE[1]:g}.")
