"""Rewording errors and log lines for the Python API, so that they name keyword arguments, not command-line flags."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click

from bayesgen.options import Options
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log

_FLAG = re.compile(r"(?<![\w-])(--[A-Za-z][\w-]*)(?:([ =])([^\s`'\"]*[^\s`'\".,;:)]))?")
"""The groups are a long flag, the space or `=` after it, and the next word without any closing punctuation."""
_NUMBER = re.compile(r"-?\d[\d.e+-]*")


def with_keywords(message: str, options: type[Options]) -> str:
    """Rewrite `--method linear` as `method='linear'`. Any other program's flags stay as they are."""
    known = {flag: option for option in options.declared().values() for flag in (option.flag, *option.aliases)}

    def rewrite(match: re.Match[str]) -> str:
        """Rewrite one flag. The next word becomes its value only if it looks like one; otherwise it stays as prose."""
        flag, separator, word = match[1], match[2] or "", match[3] or ""
        if (option := known.get(flag)) is None:
            negated = known.get(flag.replace("--no-", "--"))
            return f"{negated.name}=False{separator}{word}" if negated and negated.negatable else match[0]
        if option.is_switch or not word:
            return f"{option.name}{'=True' * option.is_switch}{separator}{with_keywords(word, options)}"
        # A number, or a placeholder in capitals such as FILE, takes no quotes.
        if _NUMBER.fullmatch(word) or (word.isupper() and "=" not in word and word != "NA"):
            return f"{option.name}={word}"
        is_choice = isinstance(option.kind, click.Choice) and word in option.kind.choices
        if is_choice or separator == "=" or "=" in word or word in ("NA", "none"):
            return f"{option.name}={word!r}"
        return f"{option.name} {with_keywords(word, options)}"

    return _FLAG.sub(rewrite, message)


@contextmanager
def python_messages(options: type[Options], labels: Mapping[str, str]) -> Iterator[Callable[[str], str]]:
    """Reword the errors and log lines of a call, and yield the function that does so.

    `labels` says what to call each temporary file that holds a table from memory.
    """

    def reword(message: str) -> str:
        for path, label in labels.items():
            message = message.replace(path, label)
        return with_keywords(message, options)

    def reword_record(record: logging.LogRecord) -> bool:
        record.msg = reword(str(record.msg))
        return True

    log.addFilter(reword_record)
    try:
        yield reword
    except InputError as error:
        error.args = (reword(str(error)),)
        raise
    finally:
        log.removeFilter(reword_record)
