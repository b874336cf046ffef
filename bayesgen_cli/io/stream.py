"""A file or a pipe as a stream of plain bytes, whether it is gzipped, bgzipped, zstd-compressed or a workbook."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

from bayesgen_cli.base.errors import InputError, SettingError, source_name
from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.io.patterns import split_sheet

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
"""A zip archive, as .xlsx and .ods are, and the compound file of .xls."""
# A BGZF block is a gzip member whose header ends with these bytes and its own size (SAM specification, 4.1).
_BGZF_FIELD = b"\x06\x00BC\x02\x00"
_BGZF_HEADER = 18
_BGZF_BLOCK = 1 << 16
_BLOCKS_PER_TASK = 16
_MIN_BYTES_FOR_PROGRESS_BAR = 100 << 20

_used_stdin: WeakSet[Any] = WeakSet()


class _ChainedStream(io.RawIOBase):
    """A stream that gives some pieces of bytes first, and then the bytes of another stream."""

    def __init__(self, pieces: Iterator[bytes | bytearray], then: Any = None) -> None:
        self._pieces, self._then, self._rest = pieces, then, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill `buffer` from the pieces, and after the last of them from the stream that follows."""
        while not self._rest:
            if (piece := next(self._pieces, None)) is None:
                return self._then.readinto(buffer) if self._then else 0
            self._rest = memoryview(piece)
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


class _ProgressStream(io.RawIOBase):
    """A file that reports how many megabytes of it have been read."""

    def __init__(self, file: Any, update: Callable[[float, float], None], size: int) -> None:
        self._file, self._update, self._size, self._done = file, update, size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Read from the file, and advance the progress bar with each megabyte."""
        before = self._done
        size = self._file.readinto(buffer)
        self._done += size
        if self._done >> 20 > before >> 20:
            self._update(self._done >> 20, self._size >> 20)
        return size


def stream_of(pieces: Iterator[bytes]) -> io.BufferedReader:
    """Make a readable stream of consecutive pieces of bytes."""
    return io.BufferedReader(_ChainedStream(pieces))


def look_ahead(stream: IO[bytes], size: int) -> tuple[bytes, io.BufferedReader]:
    """Return a stream's first bytes, and a stream that still starts with them. `peek` may give fewer from a pipe."""
    head = stream.read(size)
    return head, io.BufferedReader(_ChainedStream(iter([head]), stream))


def _bgzf_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the compressed blocks of a BGZF file, and raise `EOFError` if it is cut short or a header is damaged."""
    block = b""
    while header := stream.read(_BGZF_HEADER):
        size = int.from_bytes(header[-2:], "little") + 1
        if header[10:16] != _BGZF_FIELD or size <= _BGZF_HEADER:
            raise EOFError
        block = header + stream.read(size - _BGZF_HEADER)
        yield block
    # Writers end a block at the end of a line, so only the empty last block shows that a file is whole.
    # A block's last four bytes give its decompressed size.
    if any(block[-4:]):
        raise EOFError


def _inflate_bgzf(stream: IO[bytes], threads: int) -> Iterator[bytearray]:
    """Decompress a BGZF stream in batches of blocks, on several threads.

    It uses the library libdeflate, which needs whole blocks but is faster than ISA-L, our reader of other gzip files.
    """
    from deflate import DeflateError, gzip_decompress

    def inflate(blocks: list[bytes]) -> list[bytearray]:
        try:
            return [gzip_decompress(block, _BGZF_BLOCK) for block in blocks]
        except (DeflateError, ValueError) as error:
            raise EOFError from error

    blocks = _bgzf_blocks(stream)
    tasks = iter(lambda: list(islice(blocks, _BLOCKS_PER_TASK)), [])  # It ends at the first empty batch.
    return chain.from_iterable(map_in_order(inflate, tasks, threads))


def bgzf_range(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    """Inflate a BGZF file between two virtual offsets, or raise `EOFError` if no sound blocks lie there."""
    from deflate import DeflateError, gzip_decompress

    offset, first = divmod(start, _BGZF_BLOCK)
    file.seek(offset)
    blocks = _bgzf_blocks(file)
    while (left := stop - offset * _BGZF_BLOCK) > 0:
        try:
            block = next(blocks)
            yield bytes(gzip_decompress(block, _BGZF_BLOCK)[first:left])
        except (DeflateError, ValueError, StopIteration) as error:
            raise EOFError from error
        offset, first = offset + len(block), 0


def _take_stdin() -> IO[bytes]:
    """Give standard input to the first reader that asks for it, and refuse any other."""
    if sys.stdin is None:
        raise SettingError("standard input is closed. Give a file in place of `-`.")
    if sys.stdin in _used_stdin:
        raise SettingError("only one input can be `-`, since standard input is read once.")
    _used_stdin.add(sys.stdin)
    return sys.stdin.buffer


def _gzip() -> tuple[Any, Any]:
    """Give the function that opens gzip files, and the errors that it raises for a damaged one."""
    from isal import igzip, isal_zlib

    return igzip.open, (EOFError, igzip.BadGzipFile, isal_zlib.error)


def _zstd() -> tuple[Any, Any]:
    """Give the function that opens Zstandard files, and the errors that it raises for a damaged one."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.open, (EOFError, zstd.ZstdError)


@contextmanager
def open_inflated(path: Path, threads: int = 1) -> Iterator[IO[bytes]]:
    """Open a file, a pipe or `-` as plain bytes, decompressing it or converting a workbook's sheet to text."""
    path, sheet = split_sheet(path)
    with ExitStack() as stack:
        file = _take_stdin() if str(path) == "-" else stack.enter_context(path.open("rb"))
        if path.is_file() and (size := path.stat().st_size) > _MIN_BYTES_FOR_PROGRESS_BAR:
            update = stack.enter_context(progress(f"Reading {path.name} (MB)"))
            file = io.BufferedReader(_ProgressStream(file, update, size))
        head, stream = look_ahead(file, _BGZF_HEADER)
        if head.startswith(_WORKBOOKS):
            from bayesgen_cli.io.workbook import sheet_as_text

            stream = stream_of(iter([sheet_as_text(stream, source_name(path), sheet)]))
        if not head.startswith((_GZIP, _ZSTD)):
            yield stream
            return
        opener, decompression_errors = _zstd() if head.startswith(_ZSTD) else _gzip()
        try:
            if head[10:16] == _BGZF_FIELD:
                yield io.BufferedReader(_ChainedStream(_inflate_bgzf(stream, threads)))
            else:
                yield stack.enter_context(opener(stream, "rb"))
        except decompression_errors as error:
            raise InputError(
                f"{source_name(path)}: the compressed file is truncated or damaged. Copy or make it again."
            ) from error
