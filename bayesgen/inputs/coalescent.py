"""The coalescent's model of mutation, which `abc` and `simulate coalescent` share."""

from bayesgen.options import Numbers, Options, Plain, choice, number, numbers
from bayesgen_cli.models.abc.settings import CHOICES, CoalescentSettings


class MutationOptions(Options):
    mutation: Plain[str] = choice(
        "Infinite sites, or a model of finite ones. auto is hky where the length is known.",
        CHOICES["mutation"],
        CoalescentSettings.mutation,
    )
    kappa: Plain[float | None] = number(
        "The transition/transversion rate ratio.", shown_default="from an alignment, else 2 for hky"
    )
    base_frequencies: Numbers = numbers(
        "The base frequencies of a finite-sites model.", "A,C,G,T", shown_default="from an alignment, else equal"
    )
    gamma_shape: Plain[float | None] = number(
        "The shape of the gamma distribution of rates among sites.", shown_default="one rate"
    )
