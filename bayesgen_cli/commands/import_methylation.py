"""`bayesgen import`, for methylation."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import click

from bayesgen_cli.base.progress import log
from bayesgen_cli.commands import options
from bayesgen_cli.commands.methylation_options import MethylationInput, methylation_options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run, report_dropped

_EXAMPLES = """\b
Examples:
  bayesgen import GSE42861_series_matrix.txt.gz --annotation GPL13534.txt --out arthritis.h5
  bayesgen import GSE111165_processed.csv.gz --pheno GSE111165_series_matrix.txt.gz --out brain.h5
"""
_OWN_OPTIONS = ("--methylation", "--pheno", "--annotation", "--detection-p", "--platform")


def _names_methylation(arguments: Sequence[str]) -> bool:
    from bayesgen_cli.io.methylation.kinds import looks_like_methylation

    takes_no_value = ("--quiet", "--eigen", "--")
    return any(
        argument.partition("=")[0] in _OWN_OPTIONS
        or (
            (not before.startswith("--") or "=" in before or before in takes_no_value)
            and looks_like_methylation(argument)
        )
        for before, argument in pairwise(["", *arguments])
    )


class HandsOverMethylation(Command):
    """Methylation has options of its own, so a command line that names it goes to the command below."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if (named := args[:1] == ["methylation"]) or _names_methylation(args):
            return command.make_context(f"{info_name} methylation", args[named:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(cls=Command, epilog=_EXAMPLES)
@click.argument("file", required=False)
@options.store_out(
    "X.h5",
    "The store to write. Phenotypes are also listed in X.h5.samples.tsv, and what is dropped in X.h5.dropped.tsv.",
)
@methylation_options(required=False)
@options.id_column
@options.common
def command(
    file: str | None, out: str, methylation_input: MethylationInput, id_column: str | None, threads: int
) -> None:
    """Convert methylation, with its phenotypes and annotation, into an HDF5 store, which opens at once.

    FILE is anything that --methylation takes.
    """
    if (file is None) == (methylation_input.methylation is None):
        raise click.UsageError("give one file, as FILE or with --methylation.")
    from bayesgen_cli.io.methylation.sheets import with_sheet
    from bayesgen_cli.io.methylation.store import STORE, write_store
    from bayesgen_cli.io.stores import check_store, staged_store

    run, given = Run(out), replace(methylation_input, methylation=file or methylation_input.methylation)
    run.add_inputs(given.paths)
    check_store(STORE, out, run.inputs, "samples")
    data = given.load(run)
    if given.sheet:
        data = with_sheet(data, given.sheet, id_column)
    else:
        options.refuse(options.typed("--id"), "is for a sample sheet in --pheno")
    samples = data.iids.to_frame("IID").hstack([column for column in data.phenotypes if column.name != "IID"])
    with staged_store(out) as (staged, beside):
        write_store(data, staged, threads)
        beside |= {"samples": samples, "dropped": data.dropped}
    report_dropped(data.dropped)
    log.info(f"Wrote {data.n_samples:,} samples at {data.n_probes:,} probes to {out}.")
