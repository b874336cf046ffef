"""`histone-net`: the network of histone marks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SamplerOptions, ShardOption, shard_option
from bayesgen.inputs.histone_marks import MarkOptions, check_mark_options, load_marks
from bayesgen.options import File, Plain, Switch, choice, file, integer, number, switch
from bayesgen.run import Run
from bayesgen_cli.models.histone.settings import CHOICES, MAX_DEFAULT_EXACT_MARKS, NetworkSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result

_EXAMPLES = """
    bayesgen histone-net --reads H3K*.bam --control input.bam --regions promoters.bed --out net
    bayesgen histone-net --binary GM12878_chr*_binary.txt.gz --exclude WCE --triples --out net
    bayesgen histone-net --counts stem.tsv --versus neuron.tsv --out change
"""
_FIT_TABLES = ("edges", "summary", "triples", "predictive", "blocks", "comembership")


class NetworkOptions(MarkOptions, SamplerOptions, OutputOptions):
    fdr: Plain[float] = number("Bayesian false discovery rate of the graph.", NetworkSettings.fdr)
    binarise: Switch = switch(
        "Call presence from each mark's counts before the fit. This is quick, but shrinks the edges' estimates."
    )
    triples: Switch = switch("Allow three-way terms on the graph's triangles.")
    graph_prior: Plain[str] = choice(
        "The prior on the graph: one rate of edges, or a block model with one block or several for each mark.",
        CHOICES["graph_prior"],
        NetworkSettings.graph_prior,
    )
    blocks: Plain[int] = integer("The most blocks in a block model.", NetworkSettings.blocks)
    known_edges: File = file("Pairs of marks that are likelier to be joined, one to a row.")
    prior_sd: Plain[float] = number("The prior SD of an edge's log odds ratio.", NetworkSettings.prior_sd)
    form: Plain[str] = choice(
        "Whether states are centred on each mark's frequency.", CHOICES["form"], NetworkSettings.form
    )
    constant: Plain[str] = choice(
        f"How the normalising constant is found. auto is exact up to {MAX_DEFAULT_EXACT_MARKS} marks.",
        CHOICES["constant"],
        NetworkSettings.constant,
    )
    shard: ShardOption = shard_option("chains")


@analysis("histone-net", NetworkOptions, _EXAMPLES, checks=True)
def histone_net(options: NetworkOptions, run: Run) -> Work:
    """Which histone marks depend on each other, given all the rest.

    With --out, the selected graph also goes to PREFIX.graphml.
    """
    from bayesgen_cli.io.chip.graphml import write_graphml
    from bayesgen_cli.io.chip.tables import read_edges

    check_mark_options(options)
    settings = options.settings(NetworkSettings)
    checkpoint = run.checkpoint()
    options.refuse(settings.graph_prior == "uniform", "is only for --graph-prior blocks and mixed-blocks", "blocks")
    run.check_out([])
    checkpoint.refuse_to_overwrite()
    marks, versus, read_counts = load_marks(options, run)
    run.add_inputs([options.known_edges])
    known = read_edges(options.known_edges, marks.names) if options.known_edges else []
    comparison_tables = ["differences", *(f"versus_{name}" for name in _FIT_TABLES)] if versus else []
    run.check_out(
        [*_FIT_TABLES, *comparison_tables, *["counts"] * (read_counts is not None)], draws=True, others=[".graphml"]
    )

    from bayesgen_cli.models.histone.api import check_network, plan_histone_net

    if run.checking:
        return check_network(marks, settings, versus, known)

    def with_graph_and_counts(result: Result) -> Result:
        graph = result.record["marks"], result.tables["edges"], result.tables.get("blocks")
        run.also_write(".graphml", lambda path: write_graphml(path, *graph))
        return result if read_counts is None else replace(result, tables={**result.tables, "counts": read_counts})

    return plan_histone_net(
        marks, settings, options.sampling, versus=versus, known_edges=known, threads=run.threads, checkpoint=checkpoint
    ).then(with_graph_and_counts)
