"""Reading files in which tables lie between lines of attributes, as in GEO's formats and Illumina's manifests."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.stream import stream_of
from bayesgen_cli.io.table import TableFile

_CHUNK_BYTES = 1 << 20


def _line_starting(chunk: bytes, mark: int) -> int:
    """Find the first line that starts with the byte `mark`, or give the chunk's length."""
    place = chunk.find(mark)
    while place > 0 and chunk[place - 1] != ord("\n"):
        place = chunk.find(mark, place + 1)
    return len(chunk) if place < 0 else place


class Sections:
    """Reads lines and tables in turn from one stream.

    Lines end at LF alone, since GEO's fields hold stray CRs. Bytes that are not UTF-8 occur only in prose, and are
    replaced.
    """

    def __init__(self, stream: IO[bytes], source: str) -> None:
        self.source, self.line = source, 0
        self._stream, self._unread = stream, io.BytesIO()

    def lines(self) -> Iterator[str]:
        """Yield decoded lines from the present position."""
        while line := self._unread.readline() or self._stream.readline():
            self.line += 1
            yield line.decode("utf-8-sig", "replace").rstrip("\r\n")

    def chunks(self, marks: bytes, end: str | None = None) -> Iterator[bytes]:
        """Yield whole lines, up to the first that starts with one of `marks`. That line must be `end`, if given."""
        while chunk := self._unread.read() or self._stream.read(_CHUNK_BYTES) + self._stream.readline():
            stop = min((_line_starting(chunk, mark) for mark in marks), default=len(chunk))
            self._unread = io.BytesIO(chunk[stop:])
            self.line += chunk.count(b"\n", 0, stop)
            if stop == len(chunk) and end and not chunk.endswith(b"\n"):
                break
            yield chunk[:stop]
            if stop < len(chunk):
                break
        if end and not next(self.lines(), "").lower().startswith(end):
            raise InputError(f"{self.source}: a table has no {end} line, so the file is truncated. Download it again.")

    def table(self, end: str, may_repeat: re.Pattern[str] | None = None) -> TableFile | None:
        """Open the GEO table that starts here, or give None if it has no rows. Its quotes are ignored."""
        chunks = (chunk.replace(b'"', b"").replace(b"\r", b"") for chunk in self.chunks(b"!^", end))
        lines_above, start = self.line, b""
        while b"\n" not in start.strip():
            if (chunk := next(chunks, None)) is None:
                return None
            start += chunk
        text = io.TextIOWrapper(stream_of(chain([start], chunks)), encoding="utf-8", errors="replace")
        return TableFile(text, self.source, ("id_ref", "id"), (), may_repeat, lines_above=lines_above)
