"""`--config FILE.toml`: defaults for a command's options."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.commands.catalogue import COMMANDS

EXCLUSION_OPTIONS = ("remove", "exclude", "exclude_chr")
"""These add up wherever they are given, so that a withdrawn participant is never let back in by an override."""


def load_config(ctx: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    """Load a TOML configuration file as the defaults of the command's options.

    Keys are long option names, at the top of the file or in a table named after the command.
    """
    if path is None:
        return None
    import difflib
    import tomllib

    try:
        document = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML in UTF-8: {error}. Correct that place.") from error
    options_by_flag = {
        flag.lstrip("-"): option for option in ctx.command.params for flag in option.opts if flag != "--config"
    }
    words = [word for word in ctx.command_path.split()[1:] if word != "--estimate"]
    # `check` takes the inputs of the command that it checks.
    if words[0] == "check" and ("check" not in document or "--estimate" in ctx.command_path):
        words = words[1:] or ["polygenic"]

    defaults: dict[str, Any] = {}
    for depth, table in enumerate(_nested_tables(document, words)):
        key_of_option: dict[str | None, str] = {}
        for key, value in table.items():
            if isinstance(value, dict) and (depth or key in COMMANDS):
                continue
            option = options_by_flag.get(key.replace("_", "-").lower())
            if option is None and depth == 0 and key == "seed":
                continue
            if option is None or isinstance(value, dict):
                hint = "".join(
                    f" Did you mean {suggestion!r}?"
                    for suggestion in difflib.get_close_matches(key, options_by_flag, 1)
                )
                raise SettingError(f"{path}: {key!r} is not an option of `{ctx.command_path}`.{hint}")
            if key_of_option.setdefault(option.name, key) != key:
                raise SettingError(f"{path}: {key_of_option[option.name]!r} and {key!r} are the same option. Keep one.")
            name = str(option.name)
            checked = _checked(ctx, option, value, f"{path}: {key}")
            defaults[name] = defaults.get(name, []) + checked if name in EXCLUSION_OPTIONS else checked
    ctx.default_map = {**(ctx.default_map or {}), **defaults}
    return path


def _nested_tables(table: dict[str, Any], words: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the top level of the file, then the command's table, then its subcommand's."""
    yield table
    if words and isinstance(table.get(words[0]), dict):
        yield from _nested_tables(table[words[0]], words[1:])


def _checked(ctx: click.Context, option: click.Parameter, value: object, where: str) -> object:
    """Check a configured value and return it as text, so that it is treated as it would be on the command line."""
    if isinstance(value, bool) and not getattr(option, "is_flag", False):
        raise SettingError(f"{where} takes a value, not true or false. Give one, or leave the line out.")
    values = value if isinstance(value, list) else [value]
    items = [str(item) for item in values]
    text: object = items if option.multiple or option.nargs == -1 else ",".join(items)
    if option.nargs > 1:  # Each use of the option is a list of its own.
        text = [list(map(str, item)) if isinstance(item, list) else [str(item)] for item in values]
    try:
        option.type_cast_value(ctx, text)
    except click.BadParameter as error:
        raise SettingError(f"{where}: {error.message}") from error
    return text
