"""The preparation of a fit: the rate model, the independent-sites fit and the sampler's arrays, with their checks.

A *context* is a set of substitutions, such as C to T before a G, whose rates are multiplied by a shared *ratio*. A
*sweep* of the Gibbs sampler redraws the substitution history of every site.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.alignment import Alignment
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.models.substitution.complete import TreeModel
from bayesgen_cli.models.substitution.independent import NullFit, fit_independent
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.sites import SiteLayout, lay_out, observed_triplets
from bayesgen_cli.models.substitution.study import AlignedTree, join
from bayesgen_kernels.arrays import Floats, Ints

_AVERAGING_SWEEPS = 100
"""The fewest sweeps over which counts and ancestors are averaged, at the default tolerance."""
_MAX_AVERAGING_SWEEPS = 2000
_CHEAP_UPDATES = 4_000_000
"""A small alignment gets as many more sweeps as so many updates of a node at a site would pay for."""


@dataclass(frozen=True)
class SubstitutionProblem:
    """Everything that a fit needs before any sampling."""

    settings: SubstitutionSettings
    study: AlignedTree
    """The alignment with its tree."""
    layout: SiteLayout
    """The alignment as the sampler's arrays. Its `states` is sites by nodes."""
    model: TreeModel
    """The model with contexts, on the tree."""
    null: NullFit
    """The exact maximum-likelihood fit with independent sites."""
    context_sites: dict[str, int]
    """The number of observed bases in each context."""

    @property
    def start(self) -> Floats:
        """The starting parameters, which are the independent-sites fit with every context ratio at 1."""
        return self.null.within(self.model)

    @property
    def frequency_covariance(self) -> Floats:
        """The sampling covariance of the base frequencies, averaged over strands if the model is."""
        # Reversing the order A, C, G, T gives the complements, so this averages each base with its complement.
        strands = (np.eye(4) + np.eye(4)[::-1]) / 2 if self.settings.strands == "symmetric" else np.eye(4)
        return strands @ self.study.frequency_covariance @ strands

    @property
    def ancestors(self) -> Ints:
        """The internal nodes whose sequences are to be reconstructed."""
        return np.flatnonzero(~self.study.tree.is_tip & (self.settings.ancestors != "none"))

    @property
    def averaging_sweeps(self) -> int:
        """The sweeps that are spent on counts and ancestors, and again on the log-likelihood."""
        default_sweeps = min(max(_AVERAGING_SWEEPS, _CHEAP_UPDATES // self.layout.states.size), _MAX_AVERAGING_SWEEPS)
        return math.ceil(default_sweeps * (SubstitutionSettings.tolerance / self.settings.tolerance) ** 2)


def _estimates_frequencies(settings: SubstitutionSettings, sequences: int) -> bool:
    """Say whether base frequencies are parameters. Under GTR, two sequences cannot identify them."""
    possible = settings.model != "gtr" or sequences > 2
    if settings.frequencies == "estimated" and not possible:
        raise SettingError("two sequences cannot give both GTR's rates and its frequencies. Leave out --frequencies.")
    return possible and not settings.independent and settings.frequencies != "observed"


def prepare(alignment: Alignment, tree: Tree | None, settings: SubstitutionSettings) -> SubstitutionProblem:
    """Join the alignment to its tree and fit independent sites. Stop if any rate cannot be estimated."""
    study = join(alignment, tree)
    rates = RateModel.of(settings, study.frequencies, _estimates_frequencies(settings, len(study.rows)))
    if not study.varying_columns:
        raise InputError(
            f"{alignment.source}: the sequences are identical wherever they have bases, so there is no substitution "
            "to learn from. Give longer or more distant sequences."
        )
    null, layout = fit_independent(study, rates), lay_out(study, rates.reach)
    triplets = observed_triplets(layout)
    # A mask is left by old by right by new base. Count the observed triplets that can make any of its changes.
    sites = {name: int(triplets @ mask.any(axis=3).ravel()) for name, mask in rates.contexts.items()}
    for name, count in sites.items():
        if not count:
            raise InputError(
                f"{alignment.source}: no aligned base is in the context {name!r}, so its rate cannot be estimated. "
                f"Give longer sequences, or {'--cpg none' if name == 'cpg' else 'leave out that --context'}."
            )
    return SubstitutionProblem(
        settings, study, layout, TreeModel(rates, null.model.groups, null.model.fractions), null, sites
    )
