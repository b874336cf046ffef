"""`ld`: the LD store, from genotypes."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import RequiredOut, ShardOption, ThreadOptions, shard_option, store_option
from bayesgen.inputs.genotypes import RequiredGenotypeOptions, load_genotypes
from bayesgen.inputs.ld import StoreOptions, WindowOptions, plan_ld_store
from bayesgen.options import Plain, RequiredFile, Switch, file, integer, switch
from bayesgen.run import Run
from bayesgen_cli.models.ld.window import DEFAULT_LARGEST_BLOCK

_EXAMPLES = """
    bayesgen ld --geno panel --maf 0.01 --out ld.h5
    bayesgen ld --geno chr22.pgen --blocks EUR.hg19.bed --eigen --out ld22.h5
"""


class BuildOptions(RequiredGenotypeOptions, WindowOptions, StoreOptions, ThreadOptions):
    blocks: RequiredFile = file(
        "A BED file of LD blocks, or auto to find them from the data.", "FILE|auto", default="auto"
    )
    max_block: Plain[int] = integer(
        "The most variants in a block that is found from the data.", DEFAULT_LARGEST_BLOCK, 10, 20_000
    )
    blocks_only: Switch = switch("Leave out pairs in different blocks, which only LD scores use.")
    out: RequiredOut = store_option("The store to write. What is dropped is listed in LD.h5.dropped.tsv.", "LD.h5")
    shard: ShardOption = shard_option("strips")


@analysis("ld", BuildOptions, _EXAMPLES, writes_store=True)
def ld(options: BuildOptions, run: Run) -> Work:
    """Build the LD store that methods on summary statistics read.

    It holds r for each pair of variants that is within the window or in one block.
    """
    from bayesgen_cli.io.intervals import read_intervals
    from bayesgen_cli.io.ld.store import STORE
    from bayesgen_cli.io.stores import check_store
    from bayesgen_cli.models.ld.build import ld_from_genotypes
    from bayesgen_cli.models.ld.decay import narrow_window

    window = options.window
    bed = None if options.blocks == "auto" else options.blocks
    run.add_inputs([bed])
    check_store(STORE, options.out, run.inputs)
    intervals = None if bed is None else read_intervals(bed)
    panel = ld_from_genotypes(
        load_genotypes(options, run),
        window,
        "auto" if intervals is None else intervals,
        run.threads,
        largest_block=options.max_block,
        blocks_only=options.blocks_only,
    )
    return plan_ld_store(options, run, panel, tuple(narrow_window(panel)))
