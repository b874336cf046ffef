"""`bayesgen demo`."""

import logging
import shlex
from pathlib import Path

import click

from bayesgen.inputs.common import SeedOptions
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.main import cli
from bayesgen_cli.commands.parsing import Command

_MARKER = ".bayesgen-demo"
"""A folder that holds a file of this name is an earlier demo's, so its files may be overwritten."""


def _steps(sim: str, fit: str, seed_and_threads: list[str]) -> list[list[str]]:
    """List the demo's commands, which simulate a trait, fit it and write a report."""
    data = ["--geno", sim, "--pheno", f"{sim}.pheno.tsv", "--covar", f"{sim}.covar.tsv"]
    size = ["--samples", "2000", "--variants", "5000", "--causal", "50", "--unphenotyped", "0.2"]
    return [
        ["simulate", "polygenic", *size, "--out", sim, *seed_and_threads],
        ["polygenic", *data, "--out", fit, *seed_and_threads],
        ["report", fit],
    ]


def _compare_with_truth(sim: str, fit: str) -> None:
    """Print the fitted h² beside the simulated one, and the accuracy of prediction for unphenotyped samples."""
    import polars as pl

    from bayesgen_cli.io.result import read_result

    truth, fitted = read_result(sim), read_result(fit)
    unphenotyped = fitted.tables["predictions"].filter(pl.col("observed").is_null())
    joined = unphenotyped.join(truth.tables["true_values"], on="iid", suffix="_true")
    accuracy = joined.select(pl.corr("genetic_value", "genetic_value_true")).item()
    click.echo(f"h2: estimated {fitted.tables['summary']['estimate'][0]:.2f}, true {truth.record['realised_h2']:.2f}")
    click.echo(f"Predicted against true genetic values of {joined.height} unphenotyped samples, r: {accuracy:.2f}")
    click.echo(f"Open {fit}.html")


@options.with_config_and_quiet
@click.command(cls=Command, epilog="Example: bayesgen demo my-demo")
@click.argument("folder", metavar="[DIR]", default="bayesgen-demo", type=click.Path(file_okay=False, path_type=Path))
@click.option("--seed", type=SeedOptions.seed.kind, default=SeedOptions.seed.default, help=SeedOptions.seed.help)
@options.threads
def command(folder: Path, seed: int, threads: int) -> None:
    """Run a small simulated analysis from start to end, in DIR (by default, bayesgen-demo)."""
    folder.mkdir(parents=True, exist_ok=True)
    existing = [*folder.glob("sim.*"), *folder.glob("fit.*")]
    if existing and not (folder / _MARKER).exists():
        raise InputError(f"{existing[0]}: the demo could overwrite this file. Name an empty folder.")
    (folder / _MARKER).touch()
    sim, fit = str(folder / "sim"), str(folder / "fit")
    (folder / "fit.checkpoint.h5").unlink(missing_ok=True)
    quiet = [] if log.isEnabledFor(logging.INFO) else ["--quiet"]
    for step in _steps(sim, fit, ["--seed", str(seed), "--threads", str(threads)]):
        log.info(f"\n$ bayesgen {shlex.join(step)}")
        if status := cli.main([*step, *quiet], "bayesgen", standalone_mode=False):
            click.get_current_context().exit(status)
    _compare_with_truth(sim, fit)
