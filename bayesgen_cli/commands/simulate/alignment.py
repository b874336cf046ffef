"""`bayesgen simulate alignment`."""

from pathlib import Path
from typing import Any

import click

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options
from bayesgen_cli.commands.subst_em import load_tree

_APES = "(((human:0.01,chimp:0.01):0.02,orangutan:0.03):0.02,macaque:0.05);"


@click.command(
    "alignment",
    cls=Command,
    epilog="Example: bayesgen simulate alignment --tree '(a:0.01,b:0.01);' --length 1000000 --out pair",
)
@click.option("--tree", metavar="NEWICK", default=_APES, help="A file or the tree itself, in substitutions per site.")
@click.option("--length", type=int, default=20_000, help="Number of sites.")
@click.option("--cpg-ratio", type=float, default=10.0, help="The rate of C to T in a CpG, over that elsewhere.")
@click.option(
    "--cpg", type=click.Choice(["transitions", "all"]), default="transitions", help="The changes that it speeds."
)
@click.option("--kappa", type=float, default=4.0, help="HKY's factor on transitions.")
@click.option("--gc", type=float, default=0.45, help="The share of G and C that HKY alone would lead to.")
@click.option(
    "--root",
    type=click.Choice(["equilibrium", "independent"]),
    default="equilibrium",
    help="A root that has evolved for long, or one of independent bases, which is rich in CpG.",
)
@click.option("--missing", type=float, default=0.0, help="Share of letters hidden as N.")
@run_options
def command(tree: str, out: str, seed: int, threads: int, **settings: Any) -> None:
    """Sequences evolved along a tree with a CpG effect, for `bayesgen subst-em`.

    Writes PREFIX.fa, the tree in PREFIX.nwk, and the true ancestors in PREFIX.truth.fa.
    """
    from bayesgen_cli.data.alignment import decode
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.models.substitution.simulate import Design, simulate_alignment

    run, design = Run(out), Design(**settings)
    topology, endings = load_tree(tree, run), (".nwk", ".fa", ".truth.fa")
    run.check_out(["truth"], others=endings)
    paths = [Path(out + ending) for ending in endings]
    simulated = simulate_alignment(topology, design, seed)

    def write_more(stage: Stage) -> None:
        stage(paths[0]).write_text(simulated.result.record["tree"] + "\n", encoding="utf-8")
        for path, alignment in zip(paths[1:], (simulated.alignment, simulated.ancestors), strict=True):
            write_fasta(stage(path), zip(alignment.names, map(decode, alignment.codes), strict=True))

    run.write(simulated.result, write_more)
