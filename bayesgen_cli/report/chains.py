"""Panels that show how a sampler behaved."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import COLOURS, Panel, figure_panel, new_figure, short_label, table_panel
from bayesgen_kernels.arrays import Floats

_MAX_PARAMETERS = 12
_MAX_POINTS = 1000
_BINS = 200


def diagnostic_panels(result: Result) -> Iterator[Panel]:
    """Show R-hat, the effective sample size and the Monte Carlo error of the worst-mixing parameters."""
    summary = result.tables.get("summary")
    if summary is None or not (with_rhat := summary.drop_nulls("rhat")).height:
        return
    worst = with_rhat.sort("rhat", descending=True, maintain_order=True).select(
        "parameter",
        "rhat",
        pl.col("ess").round().cast(pl.Int64, strict=False),
        monte_carlo_se=pl.col("sd") / pl.col("ess").sqrt(),
    )
    yield table_panel(
        worst,
        "The highest R-hat first. R-hat is near 1 when the chains agree. The effective sample size (ess) is the number "
        "of independent draws that would give the same Monte Carlo error.",
        _MAX_PARAMETERS,
    )


def _density(values: Floats, edges: Floats) -> Floats:
    """Estimate a density by a normal kernel on binned draws, reflected at the ends to respect any bounds."""
    counts = np.histogram(values, edges)[0]
    # The bandwidth is Scott's rule, SD n^(-1/5), in bins.
    bandwidth = np.clip(values.std() * values.size**-0.2 / (edges[1] - edges[0]), 1, _BINS / 8)
    half_width = int(4 * bandwidth)
    kernel = np.exp(-((np.arange(-half_width, half_width + 1) / bandwidth) ** 2) / 2)
    return np.convolve(np.pad(counts, half_width, "symmetric"), kernel / kernel.sum(), "valid") / values.size


def _shown_parameters(result: Result) -> list[str]:
    """List the parameters that vary: the model's own first, then the fixed effects that mixed worst."""
    summary = result.tables.get("summary")
    rhat = {} if summary is None else dict(summary.select("parameter", "rhat").iter_rows())
    varying = [
        name
        for name, draws in result.draws.items()
        if (finite := draws[np.isfinite(draws)]).size and np.ptp(finite) > 1e-12 * np.abs(finite).max()
    ]
    return sorted(varying, key=lambda name: (1, -(rhat.get(name) or 0)) if name.startswith("fixed:") else (0, 0))


def trace_panels(result: Result) -> Iterator[Panel]:
    """Plot each chain's trace and density, for the first few parameters."""
    candidates = _shown_parameters(result)
    if not (names := candidates[:_MAX_PARAMETERS]):
        return
    figure = new_figure(0.4 + 1.2 * len(names))
    rows = figure.subplots(len(names), 2, sharey="row", squeeze=False, width_ratios=(5, 1))
    for (trace, density), name in zip(rows, names, strict=True):
        chains = result.draws[name][: len(COLOURS)]
        draws = np.arange(0, chains.shape[1], -(-chains.shape[1] // _MAX_POINTS))
        edges = np.histogram_bin_edges(chains[np.isfinite(chains)], _BINS)
        for chain, colour in zip(chains, COLOURS, strict=False):
            trace.plot(draws + 1, chain[draws], color=colour, linewidth=0.7, alpha=0.8)
            if (finite := chain[np.isfinite(chain)]).size:
                density.plot(_density(finite, edges), (edges[1:] + edges[:-1]) / 2, color=colour, linewidth=1)
        trace.set_title(short_label(name, 60), loc="center", fontsize="medium", pad=2)
        trace.margins(x=0)
        trace.tick_params(labelbottom=name == names[-1])
        density.set(xticks=[], xlim=(0, None))
    rows[-1, 0].set_xlabel("Kept draw")
    rows[-1, 1].set_xlabel("Density")

    caption = "Draws after burn-in, a colour to a chain. Chains that have converged overlap and show no trend."
    if len(candidates) > len(names):
        caption += f" {len(names)} of {len(candidates):,} parameters are shown."
    if (chain_count := len(result.draws[names[0]])) > len(COLOURS):
        caption += f" The first {len(COLOURS)} of {chain_count} chains are shown."
    yield figure_panel(figure, caption)
