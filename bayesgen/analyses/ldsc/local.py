"""`ldsc local`: heritability and genetic correlation in each LD block."""

from bayesgen.analyses.ldsc.many_studies import those_that_load, with_left_out
from bayesgen.analyses.ldsc.options import HdlOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.ld import RequiredLdOptions, load_ld
from bayesgen.inputs.sumstats import SeveralSumstatsOptions, StudyFiles
from bayesgen.options import Files, Texts, texts
from bayesgen.run import Run

_EXAMPLES = """
    bayesgen ldsc local --sumstats ldl.gz --ld eur.h5
    bayesgen ldsc local --sumstats ldl.gz --sumstats cad.gz --ld eur.h5 --region 19:44000000-46000000 --out apoe
"""


class LocalOptions(SeveralSumstatsOptions, RequiredLdOptions, HdlOptions, OutputOptions):
    sumstats: Files = SeveralSumstatsOptions.sumstats.but(required=True)
    region: Texts = texts(
        "Only the blocks that meet this region, or this whole chromosome. Repeat it for more.",
        "CHR:FROM-TO",
        shown_default="every block",
    )
    shard: ShardOption = shard_option("blocks")


@analysis("ldsc local", LocalOptions, _EXAMPLES)
def ldsc_local(options: LocalOptions, run: Run) -> Work:
    """Heritability and genetic correlation in each LD block (HDL-L).

    One trait gives each block's h2. Two or more give each block's rg for every pair, and with --out each h2 too.
    """
    from bayesgen_cli.models.ldsc.hdl_study import one_trait
    from bayesgen_cli.models.ldsc.local import plan_local

    settings, given, panel = options.hdl, StudyFiles(options, run), load_ld(options, run)
    studies = given.each()
    run.check_out(["regions", "heritability", "summary"])
    read, errors = those_that_load(studies, given.names, lambda stats: one_trait(stats, panel), False)
    stages = plan_local(read.values(), panel, regions=options.region, settings=settings, threads=run.threads)
    return stages.then(lambda result: with_left_out(result, errors))
