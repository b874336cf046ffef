"""Recognising a published LD panel by its name, or by what its folder holds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_join import join_panels
from bayesgen_cli.io.ld import gctb, prscs
from bayesgen_cli.io.patterns import matching_files


def _reader(path: Path) -> Callable[[Path, int | None], LDPanel]:
    """Choose the reader for a panel in blocks."""
    if path.is_dir() and any(path.glob("*snp.info")):
        return gctb.read_folder
    if prscs.BLOCK_FILE.fullmatch(path.name) or (path.is_dir() and any(path.glob("ldblk_*.hdf5"))):
        return prscs.read
    raise InputError(
        f"{path}: this is no LD panel of GCTB (snp.info, or .ldm.*.bin) or PRS-CS (ldblk_*.hdf5). Name the folder that "
        "holds those, or the files. For genotypes, name a file, or several with a quoted `*`."
    )


def _inputs(name: str) -> list[str]:
    """Expand a name into panels.

    A folder of matrices stands for them all, and a matrix's `.info` and `.bin` for one.
    """
    has_blocks = any(Path(name).glob("*snp.info"))
    names = [name] if has_blocks else [name, *map(str, sorted(Path(name).glob("*.ldm.*")))]
    return [named[1] for named in map(gctb.MATRIX_FILE.fullmatch, names) if named] or [name]


def read_published(patterns: Sequence[str | Path], n_samples: int | None = None) -> LDPanel:
    """Read panels of GCTB or PRS-CS as one. `n_samples` is the panel's size, where its files omit or misstate it."""
    names = (
        panel_name for pattern in patterns for name in matching_files(str(pattern)) for panel_name in _inputs(name)
    )
    panels, matrices = [], defaultdict(list)
    for path in map(Path, dict.fromkeys(names)):
        if gctb.MATRIX_FILE.fullmatch(path.name):
            matrices[gctb.whole_matrix_name(path)].append(path)
        else:
            panels.append(_reader(path)(path, n_samples))
    return join_panels([*panels, *(gctb.read_matrix(parts, n_samples) for parts in matrices.values())])
