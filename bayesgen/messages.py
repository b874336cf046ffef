"""Messages are written with the shell's flags. In Python they name keywords instead."""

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
_NUMBER = re.compile(r"-?\d[\d.e+-]*")


def with_keywords(message: str, options: type[Options]) -> str:
    """Rewrite `--method linear` as `method='linear'`. Any other program's flags stay as they are."""
    known = {flag: own for own in options.declared().values() for flag in (own.flag, *own.aliases)}

    def rewrite(hit: re.Match[str]) -> str:
        flag, joint, word = hit[1], hit[2] or "", hit[3] or ""
        if (option := known.get(flag)) is None:
            negated = known.get(flag.replace("--no-", "--"))
            return f"{negated.name}=False{joint}{word}" if negated and negated.negatable else hit[0]
        if option.is_switch or not word:
            return f"{option.name}{'=True' * option.is_switch}{joint}{with_keywords(word, options)}"
        if _NUMBER.fullmatch(word) or (word.isupper() and "=" not in word and word != "NA"):
            return f"{option.name}={word}"
        is_choice = isinstance(option.kind, click.Choice) and word in option.kind.choices
        if is_choice or joint == "=" or "=" in word or word in ("NA", "none"):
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
