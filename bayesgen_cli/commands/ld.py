"""`bayesgen ld`."""

import click

from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.genotype_options import GenotypeInput, genotype_options
from bayesgen_cli.commands.ld_options import save_ld, store_options, window_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.models.ld.window import DEFAULT_LARGEST_BLOCK, Window

_EXAMPLES = """\b
Examples:
  bayesgen ld --geno panel --maf 0.01 --out ld.h5
  bayesgen ld --geno chr22.pgen --blocks EUR.hg19.bed --eigen --out ld22.h5
"""


@click.command(cls=Command, epilog=_EXAMPLES)
@genotype_options
@window_options
@click.option("--blocks", metavar="FILE|auto", default="auto", help="A BED file of blocks, or find them from the data.")
@click.option(
    "--max-block",
    type=click.IntRange(10, 20_000),
    default=DEFAULT_LARGEST_BLOCK,
    help="The most variants in a block that is found from the data.",
)
@click.option("--blocks-only", is_flag=True, help="Leave out pairs in different blocks, which only LD scores use.")
@store_options
@options.store_out("LD.h5", "The store to write. What is dropped is listed in LD.h5.dropped.tsv.")
@shard_option("strips")
@options.common
def command(
    genotype_input: GenotypeInput,
    window: Window,
    blocks: str,
    max_block: int,
    blocks_only: bool,
    bits: int | None,
    eigen: bool,
    out: str,
    threads: int,
) -> None:
    """Build the LD store that methods on summary statistics read.

    It holds r for each pair of variants that is within the window or in one block.
    """
    from bayesgen_cli.io.intervals import read_intervals
    from bayesgen_cli.io.ld.store import STORE
    from bayesgen_cli.io.stores import check_store
    from bayesgen_cli.models.ld.build import ld_from_genotypes
    from bayesgen_cli.models.ld.decay import narrow_window

    run = Run(out)
    run.add_inputs([] if blocks == "auto" else [blocks])
    check_store(STORE, out, run.inputs)
    intervals = None if blocks == "auto" else read_intervals(blocks)
    genotypes = genotype_input.load(run, threads)
    panel = ld_from_genotypes(
        *(genotypes, window, "auto" if intervals is None else intervals, threads),
        largest_block=max_block,
        blocks_only=blocks_only,
    )
    for warning in narrow_window(panel):
        log.warning(warning)
    save_ld(run, panel, out, bits, eigen, threads)
