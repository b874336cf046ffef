"""Inflation of z that LD does not explain, as from relatives or population structure."""

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.models.ld.score_regression import RegressionResponse, regress
from bayesgen_cli.models.ldsc.scored import with_panel

_MIN_VARIANTS = 1000
_MIN_BLOCKS = 10
"""With fewer variants or blocks of LD, the intercept's jackknife standard error cannot be trusted."""
_MAX_BLOCKS = 200
"""The jackknife has at most as many blocks as ldsc's (Bulik-Sullivan et al. 2015)."""
_TOLERATED = 1.2
"""An intercept up to this is common in large, sound studies, and is left alone. The value is our own choice."""
_STANDARD_ERRORS = 3.0
"""The intercept must pass what is tolerated by this many standard errors, so that chance seldom shrinks a study."""


def noise_variance(study: Harmonised, panel: LDPanel, threads: int) -> float:
    """Give LD score regression's intercept if it is clearly too large for a sound study, and otherwise 1."""
    n_blocks = min(sum(1 for _ in panel.by_block(study.index)), _MAX_BLOCKS)
    if study.index.size < _MIN_VARIANTS or n_blocks < _MIN_BLOCKS:
        return 1.0
    [scored] = with_panel([study], panel, common_only=False, threads=threads)
    response = RegressionResponse(np.square(scored.column("z")), scored.column("n"))
    try:
        intercept = regress(scored.design, response, n_blocks=n_blocks).intercept
    except InputError:  # With no LD, an intercept cannot be told from h2.
        return 1.0
    # Strong polygenic signal raises the intercept too, by up to a fifth of the mean chi-square's excess.
    plausible = max(_TOLERATED, 1 + (response.y.mean() - 1) / 5)
    return float(intercept.estimate) if intercept.estimate - _STANDARD_ERRORS * intercept.se > plausible else 1.0
