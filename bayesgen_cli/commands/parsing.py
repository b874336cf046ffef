"""The class of every command. It sees to it that nothing on a command line is silently ignored."""

import copy

import click

from bayesgen_cli.base.progress import log
from bayesgen_cli.commands.config import EXCLUSION_OPTIONS


class Command(click.Command):
    """A command that refuses a second value for an option that takes one, where click would keep only the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, refuse an option that may not repeat, and combine them with the configuration file."""
        if ctx.resilient_parsing:  # The shell is completing a word.
            return super().parse_args(ctx, args)
        self._refuse_repeats(ctx, list(args))
        rest = super().parse_args(ctx, args)
        self._combine_with_config(ctx)
        return rest

    def _refuse_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Parse the line with every option repeatable, to see all the values that each was given."""
        options = [option for option in self.params if isinstance(option, click.Option)]
        repeatable: list[click.Parameter] = []
        for option in map(copy.copy, options):
            option.multiple = True
            repeatable.append(option)
        given, _, _ = click.Command(self.name, params=repeatable).make_parser(ctx).parse_args(args)
        for option in options:
            values = list(dict.fromkeys(given.get(str(option.name), ())))
            if option.multiple or len(values) < 2:
                continue
            if option.is_flag:
                raise click.UsageError(f"{' and '.join(option.opts + option.secondary_opts)} conflict. Give one.", ctx)
            advice = "Give it once, with commas between the values." if "..." in (option.metavar or "") else "Give one."
            raise click.UsageError(
                f"{' / '.join(option.opts)} cannot be repeated, and was given {values[0]!r} and {values[1]!r}. "
                f"{advice}",
                ctx,
            )

    def _combine_with_config(self, ctx: click.Context) -> None:
        """Settle each option that both the command line and the configuration file give.

        The command line wins, except that the lists of excluded samples, variants and chromosomes are joined. click
        keeps the file's values in `ctx.default_map`, and the parsed ones in `ctx.params`.
        """
        for option in self.params:
            name = str(option.name)
            configured = (ctx.default_map or {}).get(name)
            if configured is None or ctx.get_parameter_source(name) != click.core.ParameterSource.COMMANDLINE:
                continue
            if name in EXCLUSION_OPTIONS:
                ctx.params[name] = tuple(dict.fromkeys([*option.process_value(ctx, configured), *ctx.params[name]]))
            elif option.multiple:
                log.info(f"{option.opts[0]} on the command line replaces that of {ctx.meta['config']}.")
