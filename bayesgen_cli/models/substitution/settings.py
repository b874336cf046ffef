"""What to fit. Light enough for commands to read their defaults from."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, check_ranges, flag

CHOICES = {
    "model": ("hky", "jc", "gtr"),
    "cpg": ("transitions", "all", "none"),
    "strands": ("shared", "symmetric", "separate"),
    "frequencies": ("auto", "estimated", "observed"),
    "method": ("em", "bayes"),
    "ancestors": ("uncertain", "all", "none"),
}


@dataclass(frozen=True)
class SubstitutionSettings:
    """The options of `subst-em`, under the same names. `CHOICES` lists the values of those that are text."""

    model: str = "hky"
    """The substitution model that the contexts modify."""
    cpg: str = "transitions"
    """Which changes at a CpG have their rates multiplied by the CpG ratio."""
    contexts: tuple[str, ...] = ()
    """Each as NAME=PATTERN,..., such as tpc=T[C>T]."""
    strands: str = "shared"
    """A context and its reverse complement have one ratio if "shared", and two if "separate". With "symmetric", the
    frequencies and exchangeabilities are also the same on both strands."""
    frequencies: str = "auto"
    """Whether base frequencies are fitted or counted. "auto" fits them where there are contexts and they are
    identified."""
    method: str = "em"
    tolerance: float = 0.2
    """The Monte Carlo error that is allowed, in standard errors."""
    max_sweeps: int = 100_000
    ancestors: str = "uncertain"
    """Which ancestral bases have their probabilities listed."""

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise SettingError(f"{flag(name)} is {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        check_ranges(self, tolerance=(0.005, 1), max_sweeps=(1, 10**9))
        if self.model == "jc" and self.frequencies != "auto":
            raise SettingError("--model jc has equal frequencies. Leave out --frequencies.")
        if self.independent and self.frequencies == "estimated":
            raise SettingError("without contexts, the frequencies are those observed. Leave out --frequencies.")
        if self.independent and self.strands == "separate":
            raise SettingError("--strands separate needs a context. Leave it out, or leave out --cpg none.")

    @property
    def independent(self) -> bool:
        """Whether sites evolve independently, because there is no context."""
        return self.cpg == "none" and not self.contexts
