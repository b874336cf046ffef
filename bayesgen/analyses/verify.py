"""`verify`: the calibration of every method, on simulations."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SeedOptions, ShardOption, shard_option
from bayesgen.options import Plain, Switch, Texts, integer, switch, texts
from bayesgen.run import Run
from bayesgen_cli.models.verify.catalogue import FAMILIES, choose_methods

_EXAMPLES = """
    bayesgen verify --list
    bayesgen verify meta finemap:susie --quick --out checked
"""


class VerifyOptions(SeedOptions, OutputOptions):
    method: Texts = texts(f"One of {', '.join(FAMILIES)}, or one of their cases.", "METHOD", argument="methods")
    list: Switch = switch("Give the methods' names, and check nothing.")
    replicates: Plain[int | None] = integer(
        "Simulations of each method.", shown_default="until every check has a verdict"
    )
    quick: Switch = switch(
        "A smoke test of 10 to 40 replicates. It shows that the methods run, not that they are calibrated."
    )
    shard: ShardOption = shard_option("simulations")


@analysis("verify", VerifyOptions, _EXAMPLES)
def verify(options: VerifyOptions, run: Run) -> Work:
    """Simulate from each model, fit it, and test its ranks and its intervals' coverage.

    With no METHOD, all are checked. Each check passes, fails, or has too few replicates to tell. The status is 3 if
    any fails, or if a full run leaves any undecided.
    """
    import polars as pl

    from bayesgen_cli.data.result import Result
    from bayesgen_cli.models.verify.api import TABLES, plan_verify

    options.refuse(options.list, "has no use with --list", "replicates", "quick", "out")
    if options.list:
        return Result({"methods": pl.DataFrame({"method": list(choose_methods(options.method))})})
    run.check_out(TABLES)
    return plan_verify(options.method, options.replicates, quick=options.quick, seed=options.seed, threads=run.threads)
