"""Names that stand for a file per chromosome, or for one sheet of a workbook."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from bayesgen_cli.base.errors import InputError, SettingError

Names = str | Path | Sequence[str | Path]
"""One file or pattern, or several."""

MAX_FILES = 1000
_MAX_CHROMOSOME_NUMBER = 99

_BRACES = re.compile(r"\{([^{}]*(?:,|\.\.)[^{}]*)\}")
_SHEET = re.compile(r"(.+\.(?:xls[xmb]?|ods)):([^:/]+)", re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,9})\.\.(\d{1,9})")


def split_sheet(name: str | Path) -> tuple[Path, str | None]:
    """Split a name such as `trial.xlsx:2024` into the workbook and its sheet. Any other name has no sheet."""
    if not os.path.exists(name) and (parts := _SHEET.fullmatch(str(name))):
        return Path(parts[1]), parts[2]
    return Path(name), None


def expand_braces(pattern: str) -> Iterator[str]:
    """Expand `{1..22}` and `{a,b}` as a shell would."""
    if (braces := _BRACES.search(pattern)) is None:
        yield pattern
        return
    for item in braces[1].split(","):
        words: Iterator[str] = iter([item])
        if ends := _RANGE.fullmatch(item):
            first, last = int(ends[1]), int(ends[2])
            step = 1 if first <= last else -1
            width = len(ends[1]) if ends[1].startswith("0") else 0
            words = (str(number).zfill(width) for number in range(first, last + step, step))
        for word in words:
            for rest in expand_braces(pattern[braces.end() :]):
                yield pattern[: braces.start()] + word + rest


def in_natural_order(name: str) -> list[str | int]:
    """Give a sort key by which chr2 comes before chr10."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"([0-9]+)", name))]


def _check_no_gap(pattern: str, names: list[str]) -> None:
    """Refuse a wildcard whose matches skip a number.

    Files that differ only in a number are taken to be chromosomes, and a wildcard would hide a lost one.
    """
    parts = list(map(in_natural_order, names))
    if len({len(each) for each in parts}) > 1:
        return
    varying = [set(column) for column in zip(*parts, strict=True) if len(set(column)) > 1]
    numbers = {part for part in varying[0] if isinstance(part, int)} if len(varying) == 1 else set()
    if not numbers or max(numbers) > _MAX_CHROMOSOME_NUMBER:
        return
    if skipped := set(range(min(numbers), max(numbers))) - numbers:
        raise InputError(
            f"{pattern}: the file numbered {min(skipped)} is missing. Restore it, or name the others with braces, "
            "as in {1..5,7..22}."
        )


def matching_files(pattern: str) -> list[str]:
    """Expand braces and wildcards. A name that matches nothing stays, for its reader to report."""
    names = [pattern] if os.path.exists(pattern) else islice(expand_braces(pattern), MAX_FILES + 1)
    matches = (
        [name] if os.path.exists(name) else sorted(glob.glob(name), key=in_natural_order) or [name] for name in names
    )
    files = list(chain.from_iterable(matches))
    if len(files) > MAX_FILES:
        raise InputError(f"{pattern}: this names over {MAX_FILES:,} files. Put several chromosomes in each.")
    if "{" not in pattern:
        _check_no_gap(pattern, files)
    return files


def as_names(given: Names | None) -> list[str]:
    """Turn an argument that takes no file, one file or several into a list."""
    return [str(name) for name in ([given] if isinstance(given, str | Path) else given or ())]


def named_files(given: Names) -> list[str]:
    """List the files that some names and patterns stand for. Data must not be counted twice, so a repeat is refused."""
    files = [file for name in as_names(given) for file in matching_files(name)]
    seen = set()
    for file in files:
        if (real := os.path.realpath(file)) in seen:
            raise SettingError(f"{file} is given twice. Give it once.")
        seen.add(real)
    return files
