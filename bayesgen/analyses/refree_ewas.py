"""`refree-ewas`: methylation against a trait, adjusted for cell mixture."""

from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import OutputOptions, SeedOptions, ShardOption, shard_option
from bayesgen.inputs.methylation import MethylationOptions, load_methylation, methylation_files, sample_sheet
from bayesgen.inputs.traits import CodingOptions, OneTraitOptions, coding_arguments
from bayesgen.options import File, Plain, Text, choice, file, integer, number, text
from bayesgen.run import Run
from bayesgen_cli.models.ewas.settings import METHODS, PUBLISHED_BOOTSTRAPS, EwasSettings

_EXAMPLES = """
    bayesgen refree-ewas --methylation betas.tsv.gz --pheno samples.tsv --trait case --covar-names age,sex
    bayesgen refree-ewas --methylation GSE42861_series_matrix.txt.gz --trait 'disease state' \\
        --case 'rheumatoid arthritis' --reference blood.tsv --out arthritis
    bayesgen refree-ewas --methylation twins.h5 --trait smoker --cluster pair --method published
"""
_TABLES = ("assoc", "summary", "spectrum", "factors", "proportions", "composition")


class EwasOptions(MethylationOptions, OneTraitOptions, CodingOptions, SeedOptions, OutputOptions):
    cluster: Text = text("A column that samples of one person, pair or family share.")
    method: Plain[str] = choice(
        "`robust` and `published` (Houseman 2014) need no reference. `published` gives more false positives.",
        METHODS,
        EwasSettings.method,
    )
    dim: Plain[int | None] = integer("Number of latent factors.", shown_default="by random matrix theory")
    bootstraps: Plain[int | None] = integer(
        "Take standard errors from this many bootstrap replicates.",
        shown_default=f"{PUBLISHED_BOOTSTRAPS} for published; the others use a formula",
    )
    reference: File = file("Mean betas, probes by cell types. Adds cell proportions and the fit that adjusts for them.")
    analyse: Text = choice(
        "Convert to betas or to M values before fitting.", ["beta", "m"], shown_default="as the file has them"
    )
    max_sample_missing: Plain[float] = number("Drop samples with a higher missing rate.", 0.2, 0, 1)
    max_probe_missing: Plain[float] = number(
        "Drop probes with a higher missing rate.", EwasSettings.max_probe_missing, 0, 1
    )
    shard: ShardOption = shard_option("bootstraps")


@analysis("refree-ewas", EwasOptions, _EXAMPLES, checks=True)
def refree_ewas(options: EwasOptions, run: Run) -> Work:
    """Test each probe's methylation against a trait, adjusted for cell mixture without a reference."""
    from bayesgen_cli.io.methylation.read import read_reference
    from bayesgen_cli.io.traits import read_trait
    from bayesgen_cli.models.ewas.api import plan_refree_ewas
    from bayesgen_cli.models.ewas.check import check_ewas, check_methylation

    fit_options = options.given("trait", "covar", "covar_names", "cluster", "reference")
    if run.checking and not (fit_options or sample_sheet(options)):
        return check_methylation(load_methylation(options, run), run.threads)
    settings = options.settings(EwasSettings)
    settings.check_reference(options.reference is not None)
    run.add_inputs([*methylation_files(options), *options.covar, options.reference])
    run.check_out(_TABLES)
    panel = None if options.reference is None else read_reference(options.reference)
    data = load_methylation(options, run)
    data = data.without_failed_samples(options.max_sample_missing, run.threads).on_scale(options.analyse or data.scale)
    trait = read_trait(data, sample_sheet(options), options.trait, cluster=options.cluster, **coding_arguments(options))
    if run.checking:
        return check_ewas(data, trait, settings, panel, run.threads)
    return plan_refree_ewas(data, trait, settings, panel, run.threads)
