"""`polygenic --inference variational` on genotypes against Gibbs sampling: held-out accuracy for every prior."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.catalogue import DEFAULT_MODEL, MODELS
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.variational.genotype_cavity import GenotypeCavity
from bayesgen_cli.models.simulate.genotypes import simulate_genotypes
from bayesgen_kernels.arrays import Floats
from benchmarks.harness import markdown_table, need_data

_CAUSAL_SHARES, _TRAITS, _H2, _TRAINING_SHARE = (0.01, 0.5), 4, 0.5, 0.7
_SAMPLING = Sampling(chains=1, iterations=800, burn_in=200)
_ENRICHMENT = 10
"""A tenth of the markers are annotated, and are this many times likelier to be causal."""


def _populations() -> Iterator[Genotypes]:
    yield simulate_genotypes(2000, 6000, 5, seed=11)
    for name in ("mice", "wheat"):
        yield read_genotypes(need_data(name) / f"{name}.bed")


def _simulate(counts: Floats, share: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Give each sample's genetic value, and its trait, which is missing for those that are held out."""
    n, m = counts.shape
    odds = np.where(np.arange(m) % 10 == 0, _ENRICHMENT, 1)
    causal = rng.choice(m, round(share * m), replace=False, p=odds / odds.sum())
    genetic = counts[:, causal] @ rng.normal(size=causal.size)
    genetic = (genetic - genetic.mean()) / genetic.std() * np.sqrt(_H2)
    return genetic, np.where(rng.random(n) < _TRAINING_SHARE, genetic + rng.normal(0, np.sqrt(1 - _H2), n), np.nan)


def _accuracy(genotypes: Genotypes, truth: Floats, y: Floats, model: str, inference: str, cases: float = 0) -> float:
    """Fit the trait, or whether it is in the highest share `cases`, and give r in the held-out samples."""
    values = np.where(np.isnan(y), np.nan, y > np.nanquantile(y, 1 - cases)) if cases else y
    classes = (np.arange(genotypes.n_variants) % 10 == 0).astype(np.int64)
    annotations = Annotations(genotypes.variants["variant"], ("other", "enriched"), classes, None, nothing_dropped())
    solver = "iterative" if inference in MODELS[model].exact_inference else "auto"
    result = polygenic(
        genotypes,
        Trait("y", values, bool(cases), np.ones((y.size, 1)), ("intercept",)),
        model,
        settings=Settings(inference, duplicates="keep", solver=solver),
        sampling=_SAMPLING,
        annotations=annotations if MODELS[model].needs_annotations else None,
    )
    assert inference == "gibbs" or not result.failures
    found = result.tables["predictions"]["genetic_value"].to_numpy()
    return np.corrcoef(found[np.isnan(y)], truth[np.isnan(y)])[0, 1]


def run(folder: Path) -> str:
    fits = {f"`{model}`": (model, 0.0) for model in MODELS}
    fits |= {f"`{model}`, {cases:.0%} cases": (model, cases) for model, cases in (("blup", 0.3), (DEFAULT_MODEL, 0.3))}
    mean_field = f"`{DEFAULT_MODEL}`, without the correction for LD"
    rng, rows = np.random.default_rng(3), {label: [label] for label in (*fits, mean_field)}
    for genotypes, share in product(_populations(), _CAUSAL_SHARES):
        counts = np.nan_to_num(genotypes.to_array())
        traits = [_simulate(counts, share, rng) for _ in range(_TRAITS)]

        def mean_r(model: str, inference: str, cases: float = 0, data: tuple = (genotypes, traits)) -> float:
            return float(np.mean([_accuracy(data[0], *trait, model, inference, cases) for trait in data[1]]))

        sampled = {label: mean_r(model, "gibbs", cases) for label, (model, cases) in fits.items()}
        for label, (model, cases) in fits.items():
            rows[label].append(f"{sampled[label]:.3f}; {mean_r(model, 'variational', cases) - sampled[label]:+.3f}")
        with patch.object(GenotypeCavity, "update"):
            rows[mean_field].append(f"{mean_r(DEFAULT_MODEL, 'variational') - sampled[f'`{DEFAULT_MODEL}`']:+.3f}")
    columns = [f"{name}, {share:.0%}" for name, share in product(("Unrelated", "Mice", "Wheat"), _CAUSAL_SHARES)]
    return markdown_table(["Prior", *columns], list(rows.values()))
