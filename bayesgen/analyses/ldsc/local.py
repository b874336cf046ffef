"""`ldsc local`: heritability and genetic correlation in each LD block."""

from bayesgen.analyses.ldsc.many_studies import load_usable_studies, with_study_failures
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
        "Analyse only the blocks that overlap this region, or this whole chromosome. Repeat it for more.",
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

    settings = options.hdl
    study_files = StudyFiles(options, run)
    panel = load_ld(options, run)
    studies = study_files.each()
    run.check_out(["regions", "heritability", "summary"])
    usable, errors = load_usable_studies(studies, study_files.names, lambda stats: one_trait(stats, panel), False)
    stages = plan_local(usable.values(), panel, regions=options.region, settings=settings, threads=run.threads)
    return stages.then(lambda result: with_study_failures(result, errors))
