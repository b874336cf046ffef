"""How long to sample. Light enough for commands to read their defaults from."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError

MAX_CHAINS = 256
MAX_DRAWS = 20_000_000
"""This limits the chains times the iterations."""
MIN_KEPT = 4
"""Split R-hat needs this many draws from each chain."""
CHECKPOINT_SECONDS = 5.0
_BURN_IN = 500
"""Burn-in starts at this many iterations. A run with no set length adds more if its chains have not settled."""
_TYPICAL_ITERATIONS = 3000
"""An estimate of time assumes this length for a run that stops when it has converged."""


@dataclass(frozen=True)
class Sampling:
    """The number, length and seed of a sampler's chains."""

    seed: int = 1
    chains: int = 4
    iterations: int | None = None
    """This is the length of each chain, with its burn-in.

    None runs until the diagnostics pass, or to `max_iterations`.
    """
    burn_in: int | None = None
    max_iterations: int = 20_000

    def __post_init__(self) -> None:
        option = "--max-iterations" if self.iterations is None else "--iterations"
        if not 1 <= self.chains <= MAX_CHAINS:
            raise SettingError(f"--chains is {self.chains}. Give 1 to {MAX_CHAINS}.")
        if self.first_kept < 0 and self.burn_in is not None:
            raise SettingError(f"--burn-in is {self.burn_in}. Give 0 or more.")
        if self.iterations is not None and self.max_iterations != Sampling.max_iterations:
            raise SettingError("--iterations sets the length, so --max-iterations has no use. Give one of the two.")
        if self.longest - self.first_kept < MIN_KEPT:
            raise SettingError(
                f"{option} {self.longest} includes a burn-in of {self.first_kept}, and must leave at least "
                f"{MIN_KEPT} iterations. Raise {option} or lower --burn-in."
            )
        if self.chains * self.longest > MAX_DRAWS:
            raise SettingError(f"--chains times {option} is over the limit of {MAX_DRAWS:,}. Lower one of them.")

    @property
    def longest(self) -> int:
        """Give the most iterations that a chain may run."""
        return self.max_iterations if self.iterations is None else self.iterations

    @property
    def assumed(self) -> int:
        """Give the number of iterations that an estimate of the run's time assumes."""
        return self.iterations or min(_TYPICAL_ITERATIONS, self.longest)

    @property
    def first_kept(self) -> int:
        """Give the number of burn-in iterations, which is also the index of the first draw that is kept."""
        if self.burn_in is not None:
            return self.burn_in
        return max(min(_BURN_IN, self.longest // 2), (self.iterations or 0) // 5)
