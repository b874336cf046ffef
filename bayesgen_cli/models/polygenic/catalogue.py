"""The table of models. It imports nothing heavy: a prior is named here, and loaded when it is used."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesgen_cli.base.errors import SettingError, flag
from bayesgen_cli.models.polygenic.settings import Settings

if TYPE_CHECKING:
    from bayesgen_cli.models.polygenic.priors.base import PriorMaker

GENERAL_INFERENCE = ("gibbs", "variational")
"""Every model takes these, for any trait and on summary statistics. The first is the default."""


@dataclass(frozen=True)
class ModelEntry:
    """One prior on marker effects: its name, where its code is, how to describe it, and which settings it reads."""

    title: str
    prior: str
    """This names the function that makes the prior, as `module.function` within `priors`."""
    description: str
    """This completes the sentence "Marker effects had ..." in the methods paragraph."""
    citations: tuple[str, ...]
    settings: tuple[str, ...] = ()
    """These are the fields of `Settings` that the prior reads, beside `prior_h2`."""
    inference: tuple[str, ...] = GENERAL_INFERENCE
    """The first is the default for a quantitative trait on genotypes. All else takes only `GENERAL_INFERENCE`."""
    exact_inference: tuple[str, ...] = ()
    """These have an exact solver, which works on a dense matrix, as well as an iterative one."""
    needs_annotations: bool = False
    estimates_s: bool = False
    """The prior estimates S, the power of heterozygosity that an effect's variance follows."""

    def load_prior(self) -> "PriorMaker":
        """Import and give the function that makes this prior."""
        module, function = self.prior.split(".")
        return getattr(importlib.import_module(f"{__package__}.priors.{module}"), function)


_PI = ("pi", "pi_prior")
_FIXED = "with a fixed share of non-zero effects"
_LEARNT = "with an estimated share of non-zero effects"

MODELS = {
    "bayesa": ModelEntry("BayesA", "alphabet.bayes_a", "a t prior", ("meuwissen2001",), ("df",)),
    "bayesb": ModelEntry("BayesB", "alphabet.bayes_b", f"a point-t prior {_FIXED}", ("meuwissen2001",), ("pi", "df")),
    "bayesc": ModelEntry("BayesC", "alphabet.bayes_c", f"a point-normal prior {_FIXED}", ("habier2011",), ("pi",)),
    "bayesc-t": ModelEntry(
        "BayesC with two t's",
        "alphabet.two_t",
        "a mixture of two t priors whose variances differ a hundredfold",
        ("verbyla2009",),
        (*_PI, "df"),
    ),
    "bayescpi": ModelEntry("BayesCπ", "alphabet.bayes_c_pi", f"a point-normal prior {_LEARNT}", ("habier2011",), _PI),
    "bayesdpi": ModelEntry(
        "BayesDπ", "alphabet.bayes_d_pi", f"a point-t prior {_LEARNT}", ("habier2011",), (*_PI, "df")
    ),
    "lasso": ModelEntry("the Bayesian Lasso", "alphabet.lasso", "a Laplace prior", ("park2008",)),
    "neg": ModelEntry("NEG", "alphabet.neg", "a normal-exponential-gamma prior of shape 2", ("hoggart2008",)),
    "bayesr": ModelEntry(
        "BayesR", "alphabet.bayes_r", "a mixture of normal priors with estimated weights", ("erbe2012",), ("scales",)
    ),
    "bayesrc": ModelEntry(
        "BayesRC",
        "annotated.bayes_rc",
        "a mixture of normal priors whose weights depended on annotations",
        ("macleod2016",),
        ("scales",),
        needs_annotations=True,
    ),
    "bayess": ModelEntry(
        "BayesS",
        "frequency.bayes_s",
        f"a point-normal prior {_LEARNT}, and a variance that followed an estimated power of heterozygosity",
        ("zeng2018",),
        _PI,
        estimates_s=True,
    ),
    "bayesrs": ModelEntry(
        "BayesR with BayesS's power",
        "frequency.bayes_rs",
        "a mixture of normal priors with estimated "
        "weights, whose variances followed an estimated power of heterozygosity",
        ("erbe2012", "zeng2018"),
        ("scales",),
        estimates_s=True,
    ),
    "bslmm": ModelEntry(
        "BSLMM",
        "bslmm.Bslmm",
        "a normal prior, with larger normal effects added at an estimated share of markers",
        ("zhou2013",),
        exact_inference=("variational",),
    ),
    "blup": ModelEntry(
        "ridge regression",
        "alphabet.ridge",
        "one normal prior",
        ("meuwissen2001",),
        inference=("reml", "em", *GENERAL_INFERENCE),
        exact_inference=("reml", "em"),
    ),
}
ALIASES = {"bvsr": "bayescpi", "ridge": "blup", "lmm": "blup"}
ALIASES |= {f"s{name}": name for name in ("bayesr", "bayesrc", "bayess", "bayesrs")}
DEFAULT_MODEL = "bayescpi"
DEFAULT_SUMMARY_MODEL = "sbayesrs"
INFERENCE = tuple(dict.fromkeys(name for model in MODELS.values() for name in model.inference))


def find_model(name: str) -> ModelEntry:
    """Find a model by its name or an alias, or stop and list the names."""
    if (model := MODELS.get(ALIASES.get(name, name))) is None:
        raise SettingError(f"--model {name!r} is unknown. Choose from {', '.join([*MODELS, *ALIASES])}.")
    return model


def choose_inference(model: ModelEntry, settings: Settings, binary: bool) -> str:
    """Choose how to fit a model.

    `--inference` applies to the models that offer it, and the others of a comparison keep their default.
    """
    if settings.inference not in model.inference:
        return "gibbs" if binary else model.inference[0]
    if binary and settings.inference not in GENERAL_INFERENCE:
        raise SettingError(
            f"--inference {settings.inference} cannot fit a liability model. Use --inference gibbs or variational, "
            "or --trait-type quantitative to treat the two values as numbers."
        )
    return str(settings.inference)


def _reads_prior_settings(model: ModelEntry, settings: Settings, binary: bool) -> bool:
    """Tell whether a fit to genotypes is sure to use the model's prior, which REML and the exact solvers do not."""
    inference = choose_inference(model, settings, binary and settings.inference not in model.inference)
    return inference in GENERAL_INFERENCE and (
        binary or settings.solver == "iterative" or inference not in model.exact_inference
    )


def check_settings(
    names: Sequence[str], settings: Settings, annotated: bool, binary: bool = True, summary: bool = False
) -> None:
    """Refuse any setting that none of the models `names` would use.

    Before the trait is known, leave `binary` true: the most settings apply to a binary trait.
    `summary` is true for a fit to summary statistics.
    """
    models, chosen = [find_model(name) for name in names], ", ".join(names)
    if not names or len(set(names)) < len(names):
        raise SettingError("--model must list at least one model, and none twice.")
    if settings.inference and not any(settings.inference in model.inference for model in models):
        raise SettingError(f"--inference {settings.inference} does not apply to {chosen}. Leave it out.")
    if settings.solver != "auto" and (
        summary or not any(choose_inference(model, settings, False) in model.exact_inference for model in models)
    ):
        raise SettingError("--solver is only for blup by REML and variational bslmm, on genotypes. Leave it out.")
    with_priors = [model for model in models if summary or _reads_prior_settings(model, settings, binary)]
    used = {setting for model in with_priors for setting in (*model.settings, "prior_h2")}
    if ignored := sorted(settings.given() - used):
        raise SettingError(f"{flag(ignored[0])} does not apply to {chosen}. Leave it out.")
    if (settings.standardise or settings.alpha is not None) and all(model.estimates_s for model in models):
        option = "--standardise" if settings.standardise else "--alpha"
        raise SettingError(f"{option} fixes what {chosen} estimates (S). Leave it out, or use bayescpi or bayesr.")
    if annotated != any(model.needs_annotations for model in models):
        problem = f"does not apply to {chosen}. Leave it out, or use" if annotated else "must name a table for"
        raise SettingError(f"--annot {problem} --model bayesrc.")


def check_weighting(names: Sequence[str], weighted: bool) -> None:
    """Refuse LD weights for a model that estimates how variance depends on allele frequency."""
    estimating_s = [name for name in names if find_model(name).estimates_s]
    if weighted and estimating_s:
        raise SettingError(
            f"{estimating_s[0]} sets each marker's variance itself. Use another --model, such as bayesr, "
            "or leave out --ld-weights and --info-scores."
        )
