"""`bayesgen simulate coalescent`."""

from pathlib import Path
from typing import Any

import click

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.commands import options
from bayesgen_cli.commands.abc_options import mutation_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.simulate.shared import run_options
from bayesgen_cli.models.abc.settings import CoalescentSettings


@click.command(
    "coalescent", cls=Command, epilog="Example: bayesgen simulate coalescent --samples 63 --theta 10 --out sample"
)
@click.option("--samples", type=click.IntRange(2, 20_000), default=50, help="Sequences at each locus.")
@click.option("--length", type=click.IntRange(1, 10**7), default=1000, help="Sites at each locus.")
@click.option("--loci", type=click.IntRange(1, 10**7), default=1, help="Independent loci.")
@click.option("--theta", type=click.FloatRange(0, 20_000), default=10.0, help="For a whole locus.")
@click.option("--growth", type=click.FloatRange(0, 1e6), default=0.0, help="The size t ago was exp(-growth t).")
@click.option("--bottleneck", metavar="TIME,LENGTH,SIZE", callback=options.numbers, help="It ended TIME ago.")
@mutation_options
@click.option("--summaries-only", is_flag=True, help="Write no sequences, which is far quicker for many loci.")
@run_options
def command(out: str, seed: int, threads: int, summaries_only: bool, **given: Any) -> None:
    """Samples from the coalescent, for `bayesgen abc`.

    Summaries go to PREFIX.observed.tsv, and sequences to PREFIX.fa, or PREFIX.1.fa and on for several loci.
    """
    from bayesgen_cli.data.alignment import decode
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.models.abc.simulate import Population, simulate_sample

    given |= {name: given[name] or () for name in ("bottleneck", "base_frequencies")}
    population, run = Population(**options.take_fields(Population, given)), Run(out)
    run.check_out(["observed", "truth"])
    result, sequences = simulate_sample(population, CoalescentSettings(**given), seed, not summaries_only, threads)
    paths = [Path(f"{out}.{k + 1}.fa" if len(sequences) > 1 else f"{out}.fa") for k in range(len(sequences))]

    def write_sequences(stage: Stage) -> None:
        for path, locus in zip(paths, sequences, strict=True):
            write_fasta(stage(path), ((f"s{k}", decode(1 << row)) for k, row in enumerate(locus, 1)))

    run.write(result, write_sequences)
