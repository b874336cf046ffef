"""`bayesgen import`, which tells methylation from genotypes and LD panels."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import click

from bayesgen.analyses.stores import import_, import_methylation
from bayesgen.analysis import analysis_of
from bayesgen_cli.commands.analysis_command import AnalysisCommand

_METHYLATION_OPTIONS = ("--methylation", "--pheno", "--annotation", "--detection-p", "--platform")
_FLAGS_WITHOUT_VALUE = ("--quiet", "--eigen", "--")


def _names_methylation(arguments: Sequence[str]) -> bool:
    """Tell whether a command line has an option for methylation, or a positional argument that is a file of it."""
    from bayesgen_cli.io.methylation.kinds import looks_like_methylation

    for before, argument in pairwise(["", *arguments]):
        is_positional = not before.startswith("--") or "=" in before or before in _FLAGS_WITHOUT_VALUE
        if argument.partition("=")[0] in _METHYLATION_OPTIONS or (is_positional and looks_like_methylation(argument)):
            return True
    return False


class _Import(AnalysisCommand):
    """Methylation has options of its own, so a command line that names it goes to another command."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        """Hand the arguments to `import methylation` if they ask for it or name methylation data."""
        named = args[:1] == ["methylation"]
        if named or _names_methylation(args):
            rest = args[1:] if named else args
            return methylation_command.make_context(f"{info_name} methylation", rest, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


methylation_command = AnalysisCommand(analysis_of(import_methylation))
command = _Import(analysis_of(import_))
