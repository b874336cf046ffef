"""`bayesgen refree-ewas`."""

from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.commands import options
from bayesgen_cli.commands.methylation_options import MethylationInput, methylation_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.commands.shard_options import shard_option
from bayesgen_cli.commands.trait_options import column_options
from bayesgen_cli.models.ewas.settings import METHODS, PUBLISHED_BOOTSTRAPS, Settings

if TYPE_CHECKING:
    from bayesgen_cli.data.methylation import Methylation, ReferencePanel
    from bayesgen_cli.data.trait import Trait

_TABLES = ("assoc", "summary", "spectrum", "factors", "proportions", "composition")
_EXAMPLES = """\b
Examples:
  bayesgen refree-ewas --methylation betas.tsv.gz --pheno samples.tsv --trait case --covar-names age,sex
  bayesgen refree-ewas --methylation GSE42861_series_matrix.txt.gz --trait 'disease state' \\
      --case 'rheumatoid arthritis' --reference blood.tsv --out arthritis
  bayesgen refree-ewas --methylation twins.h5 --trait smoker --cluster pair --method published
"""

_options = options.together(
    methylation_options(),
    column_options,
    click.option("--cluster", metavar="NAME", help="A column that samples of one person, pair or family share."),
    click.option(
        "--method",
        type=click.Choice(METHODS, case_sensitive=False),
        default=Settings.method,
        help="`robust` and `published` (Houseman 2014) need no reference. `published` gives more false positives.",
    ),
    click.option("--dim", type=int, show_default="by random matrix theory", help="Number of latent factors."),
    click.option(
        "--bootstraps",
        type=int,
        show_default=f"{PUBLISHED_BOOTSTRAPS} for published; the others use a formula",
        help="Take standard errors from this many bootstrap replicates.",
    ),
    click.option(
        "--reference",
        metavar="FILE",
        help="Mean betas, probes by cell types. Adds cell proportions and the fit that adjusts for them.",
    ),
    click.option(
        "--analyse",
        type=click.Choice(["beta", "m"], case_sensitive=False),
        show_default="as the file has them",
        help="Convert to betas or to M values before fitting.",
    ),
    click.option(
        "--max-sample-missing", type=click.FloatRange(0, 1), default=0.2, help="Drop samples that lack more than this."
    ),
    click.option(
        "--max-probe-missing",
        type=click.FloatRange(0, 1),
        default=Settings.max_probe_missing,
        help="Drop probes that lack more than this.",
    ),
    options.seed,
    options.out,
    shard_option("bootstraps"),
    options.common,
)


def _load(
    run: Run,
    threads: int,
    methylation_input: MethylationInput,
    reference: str | None,
    analyse: str | None,
    max_sample_missing: float,
    **given: Any,
) -> tuple["Methylation", "Trait", Settings, "ReferencePanel | None"]:
    settings = Settings(**options.take_fields(Settings, given))
    settings.check_reference(reference is not None)
    from bayesgen_cli.io.methylation.read import read_reference
    from bayesgen_cli.io.traits import read_trait

    run.add_inputs([*methylation_input.paths, *given["covar"], reference])
    run.check_out(_TABLES)
    panel = None if reference is None else read_reference(reference)
    data = methylation_input.load(run)
    data = data.without_failed_samples(max_sample_missing, threads).on_scale(analyse or data.scale)
    columns = {name: value for name, value in given.items() if value is not None}
    return data, read_trait(data, methylation_input.sheet, **columns), settings, panel


@click.command(cls=Command, epilog=_EXAMPLES)
@_options
def command(out: str | None, threads: int, **given: Any) -> None:
    """Test each probe's methylation against a trait, adjusted for cell mixture without a reference."""
    from bayesgen_cli.models.ewas.api import refree_ewas
    from bayesgen_cli.models.ewas.check import check_ewas, check_methylation

    run, source = Run(out), given["methylation_input"]
    if not run.checking:
        run.finish(refree_ewas(*_load(run, threads, **given), threads))
    elif source.sheet or any(given[name] for name in ("trait", "covar", "covar_names", "cluster", "reference")):
        run.finish(check_ewas(*_load(run, threads, **given), threads))
    else:
        run.finish(check_methylation(source.load(run), threads))
