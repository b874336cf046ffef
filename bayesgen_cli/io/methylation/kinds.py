"""Telling methylation files apart by their first bytes."""

import os
import re
from pathlib import Path

from bayesgen_cli.io.stream import open_inflated

HEAD_BYTES = 1 << 16
STORE_KIND = "bayesgen methylation"
_SERIES = re.compile(rb'^(\xef\xbb\xbf)?"?!(series|sample)_\w+"?\t|^!series_matrix_table_begin', re.I | re.M)
_SOFT = re.compile(rb"^(\xef\xbb\xbf)?\^(database|series|platform|sample) *=", re.I | re.M)
_PROBES = re.compile(rb'(^|[\t,; ])"?(ID_REF|TargetID|cg\d{8}(_\w+)?|cpg\d+)"?[\t,; ]|\A\W*(probe|cpg)\W', re.I | re.M)


def kind_of_head(head: bytes) -> str:
    """Tell the format from a file's first bytes: "store", "soft", "series" or "matrix"."""
    if head.startswith(b"\x89HDF"):
        return "store"
    if _SOFT.search(head):
        return "soft"
    return "series" if _SERIES.search(head) else "matrix"


def _head(path: str | Path) -> bytes:
    """Give a file's first bytes once inflated, or none for a pipe, which can be read only once."""
    if not os.path.isfile(path):
        return b""
    with open_inflated(Path(path)) as stream:
        return stream.read(HEAD_BYTES)


def is_geo(path: str | Path) -> bool:
    """Say whether a file is a GEO series matrix or SOFT file."""
    return kind_of_head(_head(path)) in ("soft", "series")


def looks_like_methylation(path: str | Path) -> bool:
    """Say whether a file holds methylation, surely enough to tell it from genotypes."""
    head = _head(path)
    if (kind := kind_of_head(head)) == "store":
        from bayesgen_cli.base.hdf5 import kind_of

        return kind_of(Path(path)) == STORE_KIND
    is_vcf_or_binary = head.startswith(b"##") or b"\0" in head
    return kind != "matrix" or (not is_vcf_or_binary and _PROBES.search(head) is not None)
