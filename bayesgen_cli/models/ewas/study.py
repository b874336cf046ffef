"""The samples, probes and design that are fitted.

A *cluster* is a set of related samples, such as a pair of twins. `Methylation.read` gives chosen probes' values as
probes by samples. A `Trait` has a row of `values` and of `design` (the intercept and covariates) for every sample, and
`analysed` lists the samples that can be used.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import level_codes, sorted_levels
from bayesgen_cli.data.methylation import Methylation
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.ewas.regression import TRAIT, independent_columns
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_kernels.arrays import Floats, Ints

MIN_DF = 2
"""A fit needs at least this many residual degrees of freedom."""
_MIN_CLUSTERS = 4
"""With fewer clusters than this, the column is a batch, and belongs among the covariates."""
_PROBES_PER_DIMENSION = 5
"""Each latent factor needs at least so many probes."""


@dataclass(frozen=True)
class EwasStudy:
    """The methylation values and the design matrix that are fitted, after filters and any allowance for clusters."""

    samples: Methylation
    """The analysed samples, in order of ID, so that a file's order changes no resampling."""
    data: Methylation
    """What is fitted: `samples`, or the means of their clusters."""
    design: Floats
    """Samples by columns: the intercept, the trait, and then the covariates."""
    clusters: Ints | None = None
    """Each sample's cluster, from 0, or None if the design or the averaging has allowed for clusters."""
    pooling: Floats | None = None
    """The matrix of samples by clusters that averages, if `data` holds means."""
    note: str = ""
    """How clusters were treated, as a sentence."""

    @property
    def df(self) -> int:
        return self.design.shape[0] - self.design.shape[1]

    def max_dimensions(self, settings: EwasSettings) -> int:
        """Give the most latent factors that the data allow.

        An automatic choice, or the published bootstrap, may use only half of the degrees of freedom. A replicate lacks
        about a third of the samples, so more would leave some replicates no noise.
        """
        halved = settings.replicates > 0 if settings.method == "published" else settings.dim is None
        return min(self.df - MIN_DF, self.df // (1 + halved), self.data.n_probes // _PROBES_PER_DIMENSION)


def _with_cluster_effects(study: EwasStudy, members: Floats) -> EwasStudy:
    """Give each cluster its own intercept, for a trait that varies within clusters.

    `members` is the indicator matrix of samples by clusters.
    """
    covariates, trait = study.design[:, TRAIT + 1 :], study.design[:, TRAIT : TRAIT + 1]
    kept = independent_columns(members, np.hstack([covariates, trait]))
    if not kept[-1]:
        raise InputError(
            "within clusters, the covariates determine the trait. Choose fewer with --covar-names, or change --cluster."
        )
    design = np.hstack([study.design[:, : TRAIT + 1], covariates[:, kept[:-1]], members[:, 1:]])
    note = f"The trait varies within clusters, so each of the {members.shape[1]:,} had its own intercept."
    return replace(study, design=design, note=note)


def _of_cluster_means(study: EwasStudy, members: Floats, labels: list[str]) -> EwasStudy:
    """Analyse the clusters' means, for a trait that is constant within clusters."""

    def means(index: Ints) -> Floats:
        """Read these probes' means over each cluster's observed samples, with NaN where it has none."""
        values = study.samples.read(index)
        counts = ~np.isnan(values) @ members
        return np.nan_to_num(values) @ members / np.where(counts > 0, counts, np.nan)

    pooling = members / members.sum(axis=0)
    design = pooling.T @ study.design
    kept = independent_columns(design[:, : TRAIT + 1], design[:, TRAIT + 1 :])
    design = design[:, np.append([True, True], kept)]
    data = replace(study.samples, iids=pl.Series("iid", labels), phenotypes=pl.DataFrame(), read=means)
    note = f"The trait is constant within clusters, so the means of the {len(labels):,} clusters were analysed."
    return replace(study, data=data, design=design, pooling=pooling, note=note)


def _clustered(study: EwasStudy, labels: pl.Series, resampled: bool) -> EwasStudy:
    """Allow for clusters: in the bootstrap if `resampled`, and else by fixed effects or by averaging."""
    levels = sorted_levels(labels)
    if len(levels) < _MIN_CLUSTERS:
        raise InputError(
            f"{labels.name!r} makes {len(levels)} of the {_MIN_CLUSTERS} clusters that are needed. "
            "For a batch, use --covar-names in place of --cluster."
        )
    codes = level_codes(labels, levels).astype(np.int64)
    if resampled:
        return replace(study, clusters=codes, note=f"The bootstrap kept each of {len(levels):,} clusters together.")
    members, trait = np.eye(len(levels))[codes], study.design[:, TRAIT]
    # Compare each sample's trait with that of its cluster's first member.
    if (trait != trait[members.argmax(axis=0)][codes]).any():
        return _with_cluster_effects(study, members)
    return _of_cluster_means(study, members, levels)


def prepare_study(methylation: Methylation, trait: Trait, settings: EwasSettings, threads: int) -> EwasStudy:
    """Select the samples and probes and build the design. Stop if they cannot be fitted."""
    if trait.weights is not None:
        raise SettingError("record weights do not apply to methylation. Leave them out.")
    order = trait.analysed[methylation.iids[trait.analysed].arg_sort().to_numpy()]
    # A sample that was filtered out is also a row of the phenotypes with no values.
    unlisted = trait.dropped.join(methylation.dropped, ["kind", "id"], "anti", maintain_order="left")
    data = replace(methylation.take_samples(order), dropped=pl.concat([methylation.dropped, unlisted]))
    missing = data.missing_by_probe(threads) / data.n_samples
    data = data.drop_probes(missing == 1, "no values", "--methylation")
    max_missing = settings.max_probe_missing
    too_sparse = missing[missing < 1] > max_missing
    data = data.drop_probes(too_sparse, f"over {max_missing:.0%} of its values are missing", "--max-probe-missing")
    study = EwasStudy(data, data, np.insert(trait.design[order], TRAIT, trait.values[order], axis=1))
    if trait.clusters is not None:
        study = _clustered(study, trait.clusters[order], resampled=settings.method == "published")
        log.info(study.note)
    if study.df < MIN_DF:
        raise InputError(
            f"{data.name}: too few samples: {study.data.n_samples} for {study.design.shape[1]} fixed effects. "
            "Choose fewer covariates with --covar-names, or change --cluster."
        )
    max_dimensions = study.max_dimensions(settings)
    if (settings.dim or 0) > max_dimensions:
        raise InputError(
            f"{data.name}: --dim {settings.dim} is more dimensions than {study.data.n_samples:,} samples, "
            f"{study.design.shape[1]} fixed effects and {data.n_probes:,} probes allow. "
            f"Give --dim {max_dimensions} or less."
        )
    return study
