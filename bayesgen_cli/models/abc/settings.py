"""Settings of a fit. Light enough for commands to read their defaults from."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, check_ranges, flag

CHOICES = {
    "method": ("rejection", "mcmc", "smc", "ml"),
    "ml_from": ("rejection", "mcmc", "smc"),
    "distance": ("euclidean", "max"),
    "scale": ("auto", "mad", "sd", "none"),
    "adjust": ("auto", "regression", "none"),
    "mutation": ("auto", "infinite", "hky", "f84"),
}
DEMOGRAPHIES = ("constant", "growth", "bottleneck")
TIMEOUT = 120.0
"""The default number of seconds to wait for a user's simulator."""
MIN_DRAWS = 100
"""The fewest draws that may be asked for. A fit with under half as many effective draws has failed."""


def check_settings(settings: object, **ranges: tuple[float, float]) -> None:
    """Stop if a setting is not among its `CHOICES`, or is outside its range. None always passes."""
    for name, allowed in CHOICES.items():
        if getattr(settings, name, None) not in (None, *allowed):
            raise SettingError(f"{flag(name)} is {getattr(settings, name)!r}. Give one of {', '.join(allowed)}.")
    check_ranges(settings, **{name: ends for name, ends in ranges.items() if getattr(settings, name) is not None})


@dataclass(frozen=True)
class AbcSettings:
    """The options of `abc`, under the same names. None and "auto" leave a choice to the fit, which reports it."""

    method: str | None = None
    ml_from: str | None = None
    """The sampler whose draws maximum likelihood uses."""
    summaries: tuple[str, ...] = ()
    draws: int | None = None
    tolerance: float | None = None
    """The largest distance between simulated and observed summaries that is accepted."""
    simulations: int | None = None
    """The budget of the whole run, its checks included."""
    distance: str = "euclidean"
    scale: str = "auto"
    adjust: str = "auto"
    min_acceptance: float | None = None
    """The acceptance rate at which SMC stops lowering the tolerance."""
    thin: int | None = None
    """The proposals in one MCMC iteration."""
    predictive: int = 1000
    """The simulations of the posterior predictive check."""
    coverage: int = 0
    """The pseudo-observed data sets of the coverage check."""
    allow_failures: bool = False

    def __post_init__(self) -> None:
        check_settings(
            self,
            draws=(MIN_DRAWS, 1_000_000),
            tolerance=(0, 1e100),
            simulations=(200, 10**13),
            min_acceptance=(1e-9, 1),
            thin=(1, 1_000_000),
            predictive=(0, 1_000_000),
            coverage=(0, 10_000),
        )
        if self.ml_from and self.method != "ml":
            raise SettingError("--ml-from is only for --method ml. Leave it out.")
        if self.thin and self.sampler != "mcmc":
            raise SettingError("--thin is only for --method mcmc. Leave it out.")
        if self.draws and self.sampler == "mcmc":
            raise SettingError("--draws is not for MCMC. Give --iterations, or leave it out.")
        if self.min_acceptance and (self.sampler != "smc" or self.tolerance is not None):
            raise SettingError("--min-acceptance is only for --method smc without --tolerance. Leave it out.")

    @property
    def sampler(self) -> str:
        """The method that makes the draws: "rejection", "mcmc" or "smc"."""
        return (self.ml_from if self.method == "ml" else self.method) or "smc"

    @property
    def splits(self) -> bool:
        """Whether shards can divide the work, whose length must be known and whose parts must be independent."""
        open_ended = self.tolerance is not None and not self.simulations
        return self.sampler == "mcmc" or (self.sampler == "rejection" and not open_ended)

    @property
    def scaling(self) -> str:
        """How summaries are scaled. By default they are not if a tolerance is given, so it is in their units."""
        if self.scale != "auto":
            return self.scale
        return "mad" if self.tolerance is None else "none"

    @property
    def adjusted(self) -> bool:
        """Whether the draws are adjusted, which by default they are unless a tolerance is given."""
        return self.tolerance is None if self.adjust == "auto" else self.adjust == "regression"


@dataclass(frozen=True)
class CoalescentSettings:
    """The demographic and mutation models of the built-in coalescent."""

    demography: tuple[str, ...] = ("constant",)
    """Any of `DEMOGRAPHIES`. If there are several, they are compared."""
    mutation: str = "auto"
    kappa: float | None = None
    base_frequencies: tuple[float, ...] = ()
    """The frequencies of A, C, G and T, by default those of the data."""
    gamma_shape: float | None = None
    """The shape of the gamma distribution of rates among sites, or None for equal rates."""

    def __post_init__(self) -> None:
        check_settings(self, kappa=(0, 1_000_000), gamma_shape=(0.01, 1000))
        if not self.demography or set(self.demography) - set(DEMOGRAPHIES):
            raise SettingError(f"--demography is {','.join(self.demography)!r}. Choose from {', '.join(DEMOGRAPHIES)}.")
        frequencies = self.base_frequencies
        if frequencies and not (len(frequencies) == 4 and min(frequencies) > 0 and abs(sum(frequencies) - 1) < 0.02):
            raise SettingError("--base-frequencies takes four numbers above 0, for A, C, G and T, that add up to 1.")
