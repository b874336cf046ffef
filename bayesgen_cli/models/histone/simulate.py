"""Simulated presence calls and read counts of marks, from a known network."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import check_ranges
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.histone.constant import sweep
from bayesgen_cli.models.histone.observed import MIN_SITES
from bayesgen_cli.models.histone.settings import MAX_LATENT, MAX_MARKS
from bayesgen_cli.models.histone.terms import Terms

TABLES = ("counts", "binary", "truth")
_SWEEPS = 100
"""The Gibbs sweeps that take the sites from all marks absent to the field's distribution."""
_POSITIVE_FRACTION = 0.7
"""The fraction of edges with a positive coefficient."""
_SIZES = (8.0, 4.0)
"""The negative binomial sizes of counts where a mark is absent, and where it is present."""


@dataclass(frozen=True)
class NetworkDesign:
    """The numbers of marks and sites, the mean degree and strength of edges, and the fold enrichment of counts."""

    marks: int = 8
    sites: int = 5000
    degree: float = 2.5
    strength: float = 1.0
    enrichment: float = 8.0

    def __post_init__(self) -> None:
        check_ranges(self, marks=(2, MAX_MARKS), degree=(0, MAX_MARKS), strength=(0.01, 3), enrichment=(1.5, 1000))
        check_ranges(self, sites=(MIN_SITES, MAX_LATENT // self.marks))


def simulate_marks(design: NetworkDesign, seed: int = 1) -> Result:
    """Draw a random graph, states from its field by Gibbs sampling, and negative binomial counts.

    Given the other marks' 0/1 states x, mark i has the log odds logit(c_i) + sum_j beta_ij (x_j - c_j), so its
    frequency is near its centre c_i. The sampler takes uncentred coefficients, whose intercepts are logit(c_i) less the
    *offset* sum_j beta_ij c_j. A site's states are the bits of one integer.
    """
    rng, m = np.random.default_rng(seed), design.marks
    centres = rng.uniform(0.15, 0.4, m)
    first, second = np.triu_indices(m, 1)
    edges = rng.permutation(first.size) < round(design.degree * m / 2)
    signs = np.where(rng.random(first.size) < _POSITIVE_FRACTION, 1, -1)
    beta = np.where(edges, signs * design.strength * rng.uniform(0.5, 1.5, first.size), 0)
    offsets = np.bincount(first, beta * centres[second], m) + np.bincount(second, beta * centres[first], m)
    states = np.zeros(design.sites, np.int64)
    sweep(states, Terms(centres, 1.0), np.concatenate([np.log(centres / (1 - centres)) - offsets, beta]), rng, _SWEEPS)

    names = np.array([f"mark{mark + 1:0{len(str(m))}}" for mark in range(m)])
    present = {name: states >> mark & 1 for mark, name in enumerate(names.tolist())}
    counts = {}
    for name, on in present.items():
        mean = rng.uniform(1, 3) * design.enrichment**on
        size = np.take(_SIZES, on)
        counts[name] = rng.negative_binomial(size, size / (size + mean))
    truth = pl.DataFrame({"mark1": names[first], "mark2": names[second], "edge": edges, "beta": beta})
    text = "Marks were drawn from an autologistic field on a random graph, and their counts from negative binomials."
    tables = dict(zip(TABLES, (pl.DataFrame(counts), pl.DataFrame(present), truth), strict=True))
    return Result(tables, methods=Methods(text))
