"""`bayesgen completion`."""

import click
from click.shell_completion import get_completion_class

from bayesgen_cli.commands.main import cli
from bayesgen_cli.commands.parsing import Command


@click.command(cls=Command, epilog='Example, for ~/.bashrc: eval "$(bayesgen completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def command(shell: str) -> None:
    """Print the script that completes commands, options and file names in a shell."""
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(cli, {}, "bayesgen", "_BAYESGEN_COMPLETE").source())
