"""`ldsc effect-sizes`: the distribution of effect sizes, by Fourier mixture regression."""

from bayesgen.analyses.ldsc.options import CommonVariantOptions, jackknife_blocks
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, ShardOption, shard_option
from bayesgen.inputs.ld import RequiredLdOptions, load_ld
from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions
from bayesgen.options import DefaultNumbers, Files, Plain, Switch, number, numbers, switch
from bayesgen.run import Run

_EXAMPLES = "bayesgen ldsc effect-sizes --sumstats height.tsv.gz --ld panel.h5 --out height"


class EffectSizeOptions(SumstatsOptions, RequiredLdOptions, CommonVariantOptions, OutputOptions):
    sumstats: Files = SumstatsOptions.sumstats.but(required=True)
    n_factors: DefaultNumbers = numbers(
        "Predict the discoveries at these multiples of the study's N.", "X,...", (1.0, 2.0, 5.0, 10.0, 100.0)
    )
    significance: Plain[float] = number("The p-value threshold of a discovery.", 5e-8, 0, 1, exclusive=True)
    intercept_h2: Plain[float | None] = number(
        "Fix the variance of the noise in z, which is 1 without confounding.", shown_default="estimated"
    )
    published: Switch = switch("Use the paper's approximate equations, which overstate small effects.")
    n_blocks: Plain[int | None] = jackknife_blocks(100)
    shard: ShardOption = shard_option("windows")


@analysis("ldsc effect-sizes", EffectSizeOptions, _EXAMPLES)
def ldsc_effect_sizes(options: EffectSizeOptions, run: Run) -> Work:
    """The distribution of effect sizes, polygenicity, and the discoveries expected at larger N (FMR).

    The main table is the mixture. With --out, `summary` and `discoveries` are written too.
    """
    from bayesgen_cli.models.ldsc.effect_sizes import TABLES, plan_effect_sizes
    from bayesgen_cli.models.ldsc.heritability import LdscSettings

    settings = options.settings(LdscSettings, intercept=options.intercept_h2)
    run.check_out(TABLES)
    return plan_effect_sizes(
        StudyFiles(options, run).one(),
        load_ld(options, run),
        settings=settings,
        factors=options.n_factors,
        p=options.significance,
        published=options.published,
        common_only=not options.not_m_5_50,
        threads=run.threads,
    )
