"""The errors that users see."""

from collections.abc import Iterable
from itertools import islice
from pathlib import Path


class InputError(Exception):
    """Bad input (exit status 1). The message names the file, the place, the cause and the cure."""


class SettingError(InputError):
    """Settings that are out of range or contradict each other (exit status 2)."""


def examples(values: Iterable[object], count: int = 3) -> str:
    """Quote the first few values, for a message."""
    first = [repr(str(value)) for value in islice(values, count + 1)]
    return ", ".join(first[:count]) + (" ..." if len(first) > count else "")


def flag(setting: str) -> str:
    """Spell a setting's name as its flag in the shell."""
    return "--" + setting.replace("_", "-")


def check_ranges(settings: object, **ranges: tuple[float, float]) -> None:
    """Stop at the first of these attributes that is outside its range, ends included. None passes."""
    for name, (low, high) in ranges.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise SettingError(f"{flag(name)} is {value}. Give {low:,.10g} to {high:,.10g}.")


def source_name(path: str | Path) -> str:
    """Name an input in a message, where `-` is standard input."""
    return "standard input" if str(path) == "-" else str(path)
