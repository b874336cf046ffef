"""`bayesgen verify`, whose `--list` prints bare names for a shell loop."""

from typing import TYPE_CHECKING

import click

from bayesgen.analyses.verify import verify
from bayesgen.analysis import analysis_of
from bayesgen_cli.commands.analysis_command import AnalysisCommand

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result


class _Verify(AnalysisCommand):
    def show(self, result: "Result") -> None:
        if "methods" in result.tables:
            click.echo("\n".join(result.tables["methods"]["method"]))
        else:
            super().show(result)


command = _Verify(analysis_of(verify))
