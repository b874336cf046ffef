"""The settings and limits of `histone-net`. This imports little, so that the command can read its defaults."""

from dataclasses import dataclass

from bayesgen_cli.base.errors import SettingError, flag

MAX_MARKS = 64
"""A site's states must fit in one 64-bit word."""
MAX_EXACT_MARKS = 22
"""The most marks for the exact constant, which sums over 2^m states."""
MAX_DEFAULT_EXACT_MARKS = 14
"""Up to this many marks, the exact constant is the default."""
MAX_LATENT = 100_000_000
"""The most latent states, which is sites times marks."""
MAX_TRIPLES = 2100
"""The most candidate three-way terms. With more triples than this, only the graph's triangles are candidates."""
MAX_BLOCKS = 16
CHOICES = {
    "form": ("centred", "uncentred"),
    "constant": ("auto", "exact", "monte-carlo"),
    "graph_prior": ("uniform", "blocks", "mixed-blocks"),
}


@dataclass(frozen=True)
class NetworkSettings:
    """The options of `histone-net`, under the same names. `CHOICES` lists the values of those that are text."""

    form: str = "centred"
    """Whether the field's interactions are between states less their frequencies, or between the 0/1 states
    themselves."""
    constant: str = "auto"
    """How the field's normalising constant is computed."""
    prior_sd: float = 1.0
    """The prior SD of an edge's coefficient, which is a conditional log odds ratio."""
    fdr: float = 0.05
    """The Bayesian false discovery rate at which edges are selected."""
    triples: bool = False
    """Whether triangles of the graph may have three-way terms."""
    binarise: bool = False
    """Whether read counts are turned into presence calls before the fit."""
    graph_prior: str = "uniform"
    blocks: int = 3

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise SettingError(f"{flag(name)} is {getattr(self, name)!r}. Give one of {', '.join(choices)}.")
        if not 0.01 <= self.prior_sd <= 10:
            raise SettingError(f"--prior-sd is {self.prior_sd}. Give 0.01 to 10.")
        if not 0 < self.fdr < 1:
            raise SettingError(f"--fdr is {self.fdr}. Give a rate between 0 and 1, such as 0.05.")
        if not 2 <= self.blocks <= MAX_BLOCKS:
            raise SettingError(f"--blocks is {self.blocks}. Give 2 to {MAX_BLOCKS}.")

    def is_exact(self, n_marks: int) -> bool:
        """Say whether the normalising constant is to be summed exactly, for this number of marks."""
        if self.constant == "exact" and n_marks > MAX_EXACT_MARKS:
            raise SettingError(f"--constant exact is for up to {MAX_EXACT_MARKS} marks, not {n_marks}. Leave it out.")
        return self.constant == "exact" or (self.constant == "auto" and n_marks <= MAX_DEFAULT_EXACT_MARKS)
