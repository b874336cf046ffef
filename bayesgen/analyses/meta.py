"""`meta`: meta-analysis of several studies' summary statistics."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions
from bayesgen.inputs.sumstats import SeveralSumstatsOptions, StudyFiles, UnfilteredSumstatsOptions
from bayesgen.options import (
    File,
    Files,
    Plain,
    Switch,
    Texts,
    choice,
    file,
    integer,
    names,
    split_in_lower_case,
    switch,
)
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.meta.settings import CHECKS, METHODS, MetaSettings, check_study_count

_EXAMPLES = """
    bayesgen meta ukb.regenie.gz finngen.gz bbj.saige.txt --out height
    bayesgen meta cohort*.tsv --method random --moderators ages.tsv --out bmi
    bayesgen meta a.txt b.txt --method sample-size --n NA,4106 --column 2:effect_allele=AL1
"""


class MetaOptions(SeveralSumstatsOptions, UnfilteredSumstatsOptions, OutputOptions):
    sumstats: Files = SeveralSumstatsOptions.sumstats.but(argument="files")
    method: Plain[str] = choice(
        "Fixed effects; random ones by REML, or by DerSimonian and Laird; or z weighted by sample size.",
        METHODS,
        MetaSettings.method,
    )
    moderators: File = file("A table with a row per study, whose columns are the moderators of a meta-regression.")
    genomic_control: Switch = switch("Divide each study's chi-squares by its inflation, if over 1.")
    min_studies: Plain[int] = integer("Drop variants that are in fewer studies than this.", MetaSettings.min_studies, 1)
    wald: Switch = switch("With --method random, take tau2 as known. With few studies, this overstates significance.")
    skip_checks: Texts = names(
        f"Pool studies that fail these checks: {', '.join(CHECKS)}.", convert=split_in_lower_case
    )


@analysis("meta", MetaOptions, _EXAMPLES, checks=True, quick=True)
def meta(options: MetaOptions, run: Run) -> Work:
    """Combine the summary statistics of several studies, matched by variant and allele."""
    from bayesgen_cli.io.moderators import read_moderators
    from bayesgen_cli.models.meta.api import check_meta, meta_analyse

    settings = options.settings(MetaSettings)
    study_files = StudyFiles(options, run)
    count = len(study_files.paths)
    needed = max(2, settings.min_studies)
    if count < needed:
        raise SettingError(f"at least {needed} studies are needed, and {count} given. Name more files.")
    check_study_count(count)
    run.add_inputs([options.moderators])
    design = read_moderators(options.moderators, study_files.names, study_files.paths) if options.moderators else None
    studies = study_files.each(filtered=False, need_n=settings.by_size, keep_p=settings.by_size)
    run.check_out(["meta", "summary", "studies", "forest"])
    return (check_meta if run.checking else meta_analyse)(studies, settings, design, run.threads)
