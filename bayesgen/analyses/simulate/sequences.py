"""`simulate coalescent` and `alignment`: DNA sequences within a population and among species."""

from functools import partial

from bayesgen.analyses.simulate.options import FileSimulationOptions
from bayesgen.analyses.subst_em import load_tree
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.coalescent import MutationOptions
from bayesgen.options import (
    Numbers,
    Options,
    Plain,
    RequiredFile,
    Switch,
    choice,
    file,
    integer,
    number,
    numbers,
    switch,
)
from bayesgen.run import Run
from bayesgen_cli.models.abc.settings import CoalescentSettings

_APES = "(((human:0.01,chimp:0.01):0.02,orangutan:0.03):0.02,macaque:0.05);"


class _PopulationOptions(Options):
    samples: Plain[int] = integer("Sequences at each locus.", 50, 2, 20_000)
    length: Plain[int] = integer("Sites at each locus.", 1000, 1, 10**7)
    loci: Plain[int] = integer("Independent loci.", 1, 1, 10**7)
    theta: Plain[float] = number("The scaled mutation rate of a whole locus.", 10.0, 0, 20_000)
    growth: Plain[float] = number(
        "The rate of exponential growth: the relative size at time t ago was exp(-growth t).", 0.0, 0, 1e6
    )
    bottleneck: Numbers = numbers(
        "A bottleneck that ended TIME ago, lasted LENGTH, and had the relative SIZE.", "TIME,LENGTH,SIZE"
    )


class CoalescentOptions(_PopulationOptions, MutationOptions, FileSimulationOptions):
    summaries_only: Switch = switch("Write no sequences, which is far quicker for many loci.")


@analysis("simulate coalescent", CoalescentOptions, "bayesgen simulate coalescent --samples 63 --theta 10 --out sample")
def simulate_coalescent(options: CoalescentOptions, run: Run) -> Work:
    """Samples from the coalescent, for `bayesgen abc`.

    Summaries go to PREFIX.observed.tsv, and sequences to PREFIX.fa, or PREFIX.1.fa and on for several loci.
    """
    from bayesgen_cli.data.alignment import decode
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.models.abc.simulate import Population, simulate_sample

    population, mutation = options.settings(Population), options.settings(CoalescentSettings)
    run.check_out(["observed", "truth"])
    result, loci = simulate_sample(population, mutation, options.seed, not options.summaries_only, run.threads)
    for count, locus in enumerate(loci, 1):
        sequences = ((f"s{k}", decode(1 << row)) for k, row in enumerate(locus, 1))
        run.also_write(f".{count}.fa" if len(loci) > 1 else ".fa", partial(write_fasta, records=sequences))
    return result


class AlignmentOptions(FileSimulationOptions):
    tree: RequiredFile = file(
        "A Newick file or the tree itself, with branch lengths in substitutions per site.",
        "NEWICK",
        default=_APES,
        accepted="path or str",
    )
    length: Plain[int] = integer("Number of sites.", 20_000)
    cpg_ratio: Plain[float] = number("The rate of C to T in a CpG, over that elsewhere.", 10.0)
    cpg: Plain[str] = choice(
        "The changes out of a CpG that --cpg-ratio applies to.", ["transitions", "all"], "transitions"
    )
    kappa: Plain[float] = number("HKY's ratio of transition to transversion rates.", 4.0)
    gc: Plain[float] = number("The equilibrium GC content under HKY alone.", 0.45)
    root: Plain[str] = choice(
        "A root sequence at equilibrium, or one of independent bases, which is rich in CpG.",
        ["equilibrium", "independent"],
        "equilibrium",
    )
    missing: Plain[float] = number("Fraction of bases that are replaced by N.", 0.0)


@analysis(
    "simulate alignment",
    AlignmentOptions,
    "bayesgen simulate alignment --tree '(a:0.01,b:0.01);' --length 1000000 --out pair",
)
def simulate_alignment(options: AlignmentOptions, run: Run) -> Work:
    """Sequences evolved along a tree with a CpG effect, for `bayesgen subst-em`.

    Writes PREFIX.fa, the tree in PREFIX.nwk, and the true ancestors in PREFIX.truth.fa.
    """
    from bayesgen_cli.data.alignment import decode
    from bayesgen_cli.io.alignment.write import write_fasta
    from bayesgen_cli.models.substitution import simulate

    design = options.settings(simulate.AlignmentDesign)
    tree = load_tree(options.tree, run)
    run.check_out(["truth"], others=(".nwk", ".fa", ".truth.fa"))
    simulated = simulate.simulate_alignment(tree, design, options.seed)
    run.also_write(".nwk", lambda path: path.write_text(simulated.result.record["tree"] + "\n", encoding="utf-8"))
    for ending, alignment in ((".fa", simulated.alignment), (".truth.fa", simulated.ancestors)):
        sequences = zip(alignment.names, map(decode, alignment.codes), strict=True)
        run.also_write(ending, partial(write_fasta, records=sequences))
    return simulated.result
