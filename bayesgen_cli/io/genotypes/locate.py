"""From what the user typed to a list of files: prefixes, globs and `{1..22}` patterns."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.io.patterns import MAX_FILES, expand_braces, in_natural_order, split_sheet

_MAIN_SUFFIXES = (".bed", ".pgen", ".bgen", ".h5", ".vcf", ".vcf.gz", ".vcf.bgz", ".bcf", ".012")
_COMPANIONS = {
    ".bim": (".bed", ".pgen"),
    ".fam": (".bed", ".pgen"),
    ".pvar": (".pgen",),
    ".pvar.zst": (".pgen",),
    ".psam": (".pgen",),
    ".sample": (".bgen",),
    ".012.indv": (".012",),
    ".012.pos": (".012",),
}


def _main_file(name: str) -> str:
    """Give the genotype file that a companion file belongs to, such as the `.bed` of a `.bim`."""
    for suffix, mains in _COMPANIONS.items():
        if name.endswith(suffix):
            choices = [name.removesuffix(suffix) + main for main in mains]
            return next(filter(os.path.isfile, choices), choices[0])
    return name


def _existing(name: str) -> str | None:
    """Give the file that a name or a PLINK prefix stands for, if it exists."""
    if name == "-" or (split_sheet(_main_file(name))[0].exists() and not os.path.isdir(name)):
        return _main_file(name)
    files = [name + suffix for suffix in _MAIN_SUFFIXES[:2] if os.path.isfile(name + suffix)]
    if len(files) > 1:
        log.info(f"Reading {files[0]}. Name {files[1]} in full to read that instead.")
    return files[0] if files else None


def _matches(pattern: str) -> list[str]:
    """Expand a glob. If any match has a known suffix, only those are taken, since logs and indexes lie beside them."""
    files = sorted(filter(os.path.isfile, glob.glob(pattern) or glob.glob(f"{pattern}.*")), key=in_natural_order)
    # One `.sample` file may serve every chromosome.
    mains = [_main_file(name) for name in files if not name.endswith(".sample")]
    return list(dict.fromkeys([name for name in mains if name.endswith(_MAIN_SUFFIXES)] or mains))


def _files(pattern: str) -> Iterator[str]:
    """Yield the files of one pattern, and stop if any is absent."""
    for name in [pattern] if "{" in pattern and _existing(pattern) else expand_braces(pattern):
        is_glob = glob.escape(name) != name and not os.path.exists(name) and not os.path.exists(f"{name}.bed")
        for file in (_matches(name) if is_glob else None) or [name]:
            if existing := _existing(file):
                yield existing
            elif re.match(r"[a-z0-9]+://", file):
                raise InputError(f"{file}: only local files are read. Download it, or pipe it in as `-`.")
            elif os.path.isdir(file):
                raise InputError(f"{file}: this is a folder. Name a genotype file, or several with a quoted `*`.")
            else:
                tried = "" if is_glob or file.endswith(_MAIN_SUFFIXES) else f", nor {file}.bed or {file}.pgen"
                cure = "Check the path." if file == pattern else f"It is part of {pattern!r}: restore it."
                raise InputError(f"{_main_file(file)}: no such file{tried}. {cure}")


def names_genotypes(pattern: str) -> bool:
    """Tell whether a name stands for genotypes, by its suffix or a store's declared kind. Stop if there is no file."""
    from bayesgen_cli.base.hdf5 import kind_of
    from bayesgen_cli.io.genotypes.store import STORE

    first = locate(pattern)[0]
    return kind_of(first) == STORE.kind if first.suffix == ".h5" else first.name.endswith(_MAIN_SUFFIXES)


def locate(patterns: str | Path | Sequence[str | Path]) -> list[Path]:
    """List the genotype files that these names, prefixes and patterns stand for. None may be named twice."""
    patterns = [patterns] if isinstance(patterns, str | Path) else patterns
    names = list(islice((name for pattern in patterns for name in _files(str(pattern))), MAX_FILES + 1))
    if not names:
        raise SettingError("no genotypes were named. Give --geno a file.")
    if len(names) > MAX_FILES:
        raise InputError(f"over {MAX_FILES:,} genotype files were named. `bayesgen import` them in groups first.")
    seen = set()
    for name in names:
        if (real := os.path.realpath(name)) in seen:
            raise SettingError(f"{name}: this genotype file is named twice. Name it once.")
        seen.add(real)
    return [Path(name) for name in names]
