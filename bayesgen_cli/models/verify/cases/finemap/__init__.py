"""The calibration cases of `finemap`, by name. Each simulates and fits one replicate at a time."""

from functools import partial

from bayesgen_cli.models.verify.case import Case
from bayesgen_cli.models.verify.cases.finemap import normal_gamma, sets

CASES = {
    **{prior: Case(partial(sets.one_variant, prior)) for prior in sets.PRIORS},
    "laplace-rate": Case(sets.laplace_rate),
    "susie": Case(partial(sets.susie, "own")),
    "susie-outside": Case(partial(sets.susie, "outside")),
    "susie-quantitative": Case(partial(sets.susie, "quantitative")),
    "susie-binary": Case(partial(sets.susie, "binary")),
    "ng": Case(partial(normal_gamma.replicate, "sumstats", False), 100),
    "ng-quantitative": Case(partial(normal_gamma.replicate, "quantitative", False), 100),
    "ng-binary": Case(partial(normal_gamma.replicate, "binary", False), 100),
    "ngfs": Case(partial(normal_gamma.replicate, "sumstats", True), 100),
}
