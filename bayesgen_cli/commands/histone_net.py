"""`bayesgen histone-net`."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.commands import options
from bayesgen_cli.commands.chip_options import ChipInput, FileListCommand, chip_options
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.sampler_options import SamplerInput, sampler_options
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.histone.settings import CHOICES, FASTER_SUMMED, NetworkSettings

_EXAMPLES = """\b
Examples:
  bayesgen histone-net --reads H3K*.bam --control input.bam --regions promoters.bed --out net
  bayesgen histone-net --binary GM12878_chr*_binary.txt.gz --exclude WCE --triples --out net
  bayesgen histone-net --counts stem.tsv --versus neuron.tsv --out change
"""
_FIT_TABLES = ("edges", "summary", "triples", "predictive", "blocks", "comembership")


_choice = functools.partial(options.choice, CHOICES, NetworkSettings)


@click.command(cls=FileListCommand, epilog=_EXAMPLES)
@chip_options
@click.option("--fdr", type=float, default=NetworkSettings.fdr, help="Bayesian false discovery rate of the graph.")
@click.option("--binarise", is_flag=True, help="Call presence from each mark's counts first: quick, and weakens edges.")
@click.option("--triples", is_flag=True, help="Allow three-way terms on the graph's triangles.")
@_choice("graph_prior", "One rate of edges, or a block model, with one block or several to a mark.")
@click.option("--blocks", type=int, default=NetworkSettings.blocks, help="The most blocks in a block model.")
@click.option("--known-edges", metavar="FILE", help="Pairs of marks that are likelier to be joined, one to a row.")
@click.option("--prior-sd", type=float, default=NetworkSettings.prior_sd, help="Of an edge's log odds ratio.")
@_choice("form", "Whether states are centred on each mark's frequency.")
@_choice("constant", f"How the normalising constant is found. auto is exact up to {FASTER_SUMMED} marks.")
@sampler_options
@options.out
@shard_option("chains")
@options.common
def command(
    chip_input: ChipInput,
    sampler_input: SamplerInput,
    known_edges: str | None,
    out: str | None,
    threads: int,
    **given: Any,
) -> None:
    """Which histone marks depend on each other, given all the rest.

    With --out, the selected graph also goes to PREFIX.graphml.
    """
    from bayesgen_cli.io.chip.graphml import write_graphml
    from bayesgen_cli.io.chip.tables import read_edges

    settings, checkpoint, run = NetworkSettings(**given), sampler_input.checkpoint(out), Run(out)
    if settings.graph_prior == "uniform":
        options.refuse(options.typed("--blocks"), "is only for --graph-prior blocks and mixed-blocks")
    run.check_out([])
    checkpoint.refuse_to_overwrite()
    marks, versus, counted = chip_input.load(run)
    run.add_inputs([known_edges])
    known = read_edges(known_edges, marks.names) if known_edges else []
    compared = ["differences", *(f"versus_{name}" for name in _FIT_TABLES)] if versus else []
    run.check_out([*_FIT_TABLES, *compared, *["counts"] * (counted is not None)], draws=True, others=[".graphml"])
    graph = Path(f"{out}.graphml")

    from bayesgen_cli.models.histone.api import check_network, histone_net

    if run.checking:
        return run.finish(check_network(marks, settings, versus, known))
    result = histone_net(
        marks,
        settings,
        sampler_input.sampling,
        versus=versus,
        known_edges=known,
        threads=threads,
        checkpoint=checkpoint,
    )
    if counted is not None:
        result = replace(result, tables={**result.tables, "counts": counted})

    def write_graph(stage: Stage) -> None:
        write_graphml(stage(graph), result.record["marks"], result.tables["edges"], result.tables.get("blocks"))

    run.finish(result, checkpoint.discard, write_graph)
