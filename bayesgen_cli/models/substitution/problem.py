"""Everything that is settled before any sampling, and the refusals that it leads to."""

import math
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.alignment import Alignment
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.models.substitution.complete import Model
from bayesgen_cli.models.substitution.independent import NullFit, fit_independent
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.sites import Layout, lay_out, observed_triplets
from bayesgen_cli.models.substitution.study import Study, join
from bayesgen_kernels.arrays import Floats, Ints

_AVERAGING_SWEEPS, _MOST_AVERAGING_SWEEPS, _CHEAP_UPDATES = 100, 2000, 4_000_000


@dataclass(frozen=True)
class Problem:
    settings: SubstitutionSettings
    study: Study
    layout: Layout
    model: Model
    null: NullFit
    context_sites: dict[str, int]
    """The sequences' bases in each context."""

    @property
    def start(self) -> Floats:
        return self.null.within(self.model)

    @property
    def frequency_covariance(self) -> Floats:
        """That of the observed frequencies as the model uses them, which may be the mean of the two strands'."""
        strands = (np.eye(4) + np.eye(4)[::-1]) / 2 if self.settings.strands == "symmetric" else np.eye(4)
        return strands @ self.study.frequency_covariance @ strands

    @property
    def ancestors(self) -> Ints:
        return np.flatnonzero(~self.study.tree.is_tip & (self.settings.ancestors != "none"))

    @property
    def averaging_sweeps(self) -> int:
        """For counts, ancestors and the log-likelihood. Small alignments get more, since they cost little."""
        usual = min(max(_AVERAGING_SWEEPS, _CHEAP_UPDATES // self.layout.states.size), _MOST_AVERAGING_SWEEPS)
        return math.ceil(usual * (SubstitutionSettings.tolerance / self.settings.tolerance) ** 2)


def _estimates_frequencies(settings: SubstitutionSettings, sequences: int) -> bool:
    """A pair does not show which way a change went, and GTR has a rate for each pair of bases already."""
    possible = settings.model != "gtr" or sequences > 2
    if settings.frequencies == "estimated" and not possible:
        raise SettingError("two sequences cannot give both GTR's rates and its frequencies. Leave out --frequencies.")
    return possible and not settings.independent and settings.frequencies != "observed"


def prepare(alignment: Alignment, tree: Tree | None, settings: SubstitutionSettings) -> Problem:
    study = join(alignment, tree)
    rates = RateModel.of(settings, study.frequencies, _estimates_frequencies(settings, len(study.rows)))
    if not study.varying_columns:
        raise InputError(
            f"{alignment.source}: the sequences are identical wherever they have bases, so there is no substitution "
            "to learn from. Give longer or more distant sequences."
        )
    null, layout = fit_independent(study, rates), lay_out(study, rates.reach)
    triplets = observed_triplets(layout)
    sites = {name: int(triplets @ mask.any(axis=3).ravel()) for name, mask in rates.contexts.items()}
    for name, count in sites.items():
        if not count:
            raise InputError(
                f"{alignment.source}: no aligned base is in the context {name!r}, so its rate cannot be estimated. "
                f"Give longer sequences, or {'--cpg none' if name == 'cpg' else 'leave out that --context'}."
            )
    return Problem(settings, study, layout, Model(rates, null.model.groups, null.model.shares), null, sites)
