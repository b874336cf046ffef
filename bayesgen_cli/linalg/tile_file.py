"""A temporary file of genotypes that do not fit in memory, of which a window at a time is mapped."""

import errno
import mmap
import os
import shutil
import tempfile
import weakref

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_kernels.arrays import Bytes


class TileFile:
    """A nameless file in `$TMPDIR`, which is deleted when nothing refers to it any more.

    Mapping a window copies nothing. Its pages belong to the system's file cache, which gives them up under a limit.
    """

    def __init__(self, size: int, source: str) -> None:
        """Reserve `size` bytes, so that a full disk is found before any work. `source` names the genotypes."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It is closed with this object.
        weakref.finalize(self, self._file.close)
        folder = tempfile.gettempdir()
        free = shutil.disk_usage(folder).free
        try:
            if size > free:
                raise OSError(errno.ENOSPC, "")
            self._file.truncate(size)
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), 0, size)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise InputError(
                    f"{source}: the genotypes do not fit in the memory allowed, and {folder} has no room for their "
                    f"{size / 1e9:,.3g} GB. Set TMPDIR to a larger disk, or allow more memory."
                ) from None
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some file systems cannot reserve space.
                raise

    def write(self, offset: int, data: Bytes) -> None:
        """Write a contiguous array. Threads may write at once."""
        rest = data.reshape(-1).data
        while rest:
            size = os.pwrite(self._file.fileno(), rest, offset)
            rest, offset = rest[size:], offset + size

    def read_ahead(self, offset: int, size: int) -> None:
        """Have the system start to read these bytes from the disk."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._file.fileno(), offset, size, os.POSIX_FADV_WILLNEED)

    def window(self, offset: int, size: int) -> Bytes:
        """Map these bytes, for as long as the array lives."""
        lead = offset % mmap.ALLOCATIONGRANULARITY
        return np.frombuffer(mmap.mmap(self._file.fileno(), lead + size, offset=offset - lead), np.uint8)[lead:]
