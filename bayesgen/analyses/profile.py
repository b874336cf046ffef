"""`profile`: profile regression."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import (
    CaseOptions,
    MissingCodeOptions,
    OutputOptions,
    SamplerOptions,
    ShardOption,
    shard_option,
)
from bayesgen.inputs.genotypes import GenotypeOptions, filters_without_genotypes, id_lists, load_genotypes
from bayesgen.options import (
    File,
    Options,
    Plain,
    RequiredFile,
    Switch,
    Text,
    Texts,
    choice,
    file,
    integer,
    names,
    number,
    switch,
    text,
)
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.profile.settings import MAX_SUBJECTS_FOR_PAIRS, ProfileSettings

_EXAMPLES = """
    bayesgen profile --data survey.tsv --outcome diabetes --confounders age,sex --out risk
    bayesgen profile --data cases.tsv --outcome case --geno panel --extract hits.txt --select-variables --out risk
"""
_TABLES = ("clusters", "members", "profiles", "summary", "similarity", "selection", "pair_similarity", "predictions")


class _TableOptions(Options):
    data: RequiredFile = file("A table with a row per subject.", required=True)
    id: Text = text("The subjects' IDs, or `none` if there are none.", shown_default="the first column")
    outcome: Plain[str] = text("The outcome's column.", aliases=("--trait",), required=True)
    trait_type: Plain[str] = choice(
        "With auto, two values are binary, and whole numbers from 0 are a count.",
        ["auto", "binary", "quantitative", "count"],
        "auto",
    )
    covariates: Texts = names(
        "The columns that make up a subject's profile.", shown_default="every column with no other role"
    )
    ignore: Texts = names("Columns to leave out.")
    confounders: Texts = names("Columns with one effect in all clusters.", aliases=("--covar-names",))
    categorical: Texts = names("Columns whose numbers are labels of categories.")
    exposure: Text = text("The column of a count outcome's time or population at risk.")
    bins: Plain[int | None] = integer(
        "Cut each covariate with over 12 distinct numbers into this many groups of equal size.",
        None,
        2,
        30,
        shown_default="none",
    )


class ProfileOptions(_TableOptions, CaseOptions, MissingCodeOptions, GenotypeOptions, SamplerOptions, OutputOptions):
    select_variables: Switch = switch("Learn which covariates tell the clusters apart.")
    alpha: Plain[float | None] = number(
        "The Dirichlet process's concentration. A higher one favours more clusters.", shown_default="estimated"
    )
    start_clusters: Plain[int] = integer(
        "The number of clusters with which each chain starts.", ProfileSettings.start_clusters
    )
    predict: File = file("New subjects' profiles, laid out as --data.")
    similarity: Switch = switch(
        f"List each pair's probability of sharing a cluster, for up to {MAX_SUBJECTS_FOR_PAIRS:,} subjects."
    )
    shard: ShardOption = shard_option("chains")


@analysis("profile", ProfileOptions, _EXAMPLES, checks=True)
def profile(options: ProfileOptions, run: Run) -> Work:
    """Clusters of survey answers or genotypes, and each one's risk of an outcome.

    The variants of --geno join the covariates.
    """
    from bayesgen_cli.io.profiles import Columns, read_profiles

    settings = options.settings(ProfileSettings)
    checkpoint = run.checkpoint()
    only_main_table = not (run.keeps_every_table or run.checking)
    options.refuse(only_main_table, "makes a table that needs --out", "predict", "similarity")
    if filters_without_genotypes(options):
        raise SettingError("the filters of genotypes need --geno. To leave out a column, give --ignore.")
    run.add_inputs([options.data, options.predict, *id_lists(options)])
    genotypes = load_genotypes(options, run) if options.geno else None
    run.check_out(_TABLES, draws=True)
    checkpoint.refuse_to_overwrite()
    columns = options.settings(Columns, id_column=options.id)
    profiles, response, new_profiles = read_profiles(options.data, columns, genotypes, options.predict)

    from bayesgen_cli.models.profile.api import check_profiles, plan_profile_regression

    if run.checking:
        return check_profiles(profiles, response, settings)
    return plan_profile_regression(
        profiles, response, settings, options.sampling, predict=new_profiles, threads=run.threads, checkpoint=checkpoint
    )
