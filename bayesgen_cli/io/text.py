"""Opening a file or a stream as text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TextIO

from charset_normalizer import from_bytes

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.io.stream import look_ahead, open_inflated

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of preference, since UTF-8 text can nearly always be read as Windows-1252 too."""
_BYTES_FOR_ENCODING = 8 << 20
"""A file may be a pipe, so its encoding is judged from its start."""
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
"""No text has these, though every encoding decodes them. Old editors leave 0x1A, and terminals 0x1B."""
_BYTES_SEARCHED_FOR_CONTROLS = 64 << 10


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """Open a path, or `-` for stdin, as text. Compressed files and workbooks are known by their content."""
    with open_inflated(Path(path)) as stream, as_text(stream, source_name(path)) as text:
        yield text


@contextmanager
def as_text(stream: IO[bytes], source: str) -> Iterator[TextIO]:
    """Decode UTF-8, UTF-16 or Windows-1252, with any line ends."""
    head, stream = look_ahead(stream, _BYTES_FOR_ENCODING)
    whole_lines = head.rpartition(b"\n")[0] if len(head) == _BYTES_FOR_ENCODING else head
    # charset_normalizer expects prose, and scores tables as noise, so its threshold is set to reject nothing for that.
    fits = from_bytes(whole_lines, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default="utf_8").replace("_8", "_8_sig")
    if _CONTROL_CHARACTER.search(head[:_BYTES_SEARCHED_FOR_CONTROLS].decode(encoding, errors="replace")):
        raise InputError(
            f"{source}: this is not text, nor a binary format that is read here. Check the path and that the file is "
            "undamaged, or save a table as UTF-8 CSV, TSV or .xlsx."
        )
    with io.TextIOWrapper(stream, encoding=encoding) as text:
        try:
            yield text
        except UnicodeDecodeError as error:
            context = repr(error.object[max(0, error.start - 20) : error.end + 10])[1:]
            raise InputError(
                f"{source}: this is not UTF-8 text (near {context}). Save it as UTF-8 CSV or TSV."
            ) from error
