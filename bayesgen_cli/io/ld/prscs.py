"""PRS-CS's panels: a folder with `snpinfo_*` and an HDF5 file of blocks for each chromosome."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.ld import PANEL_SCHEMA, LDPanel, panel_of_blocks
from bayesgen_cli.io.ld.published import checked_correlations, read_variants
from bayesgen_cli.io.patterns import in_natural_order

BLOCK_FILE = re.compile(r"ldblk_(\w+)_chr(\w+)\.hdf5")
# Despite its name, MAF is the frequency of A1.
_COLUMNS = {"variant": "SNP", "chrom": "CHR", "pos": "BP", "effect_allele": "A1", "other_allele": "A2", "freq": "MAF"}
_PUBLISHED_SIZES = {
    f"ldblk_1kg_{group}": size for group, size in {"afr": 661, "amr": 347, "eas": 504, "eur": 503, "sas": 489}.items()
}
"""These are the sizes of the populations in phase 3 of the 1000 Genomes Project, by PRS-CS's folder names."""


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    """Open one chromosome's PRS-CS file, and turn any failure to read it into an input error."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Restore it, or name the chromosomes' .hdf5 files that you have.")
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"{path}: this is not a whole PRS-CS LD file. Download it again.") from error


def _members(path: Path) -> Iterator[pl.DataFrame]:
    """Yield each block's variant IDs, with their rows in its matrix."""
    with _open(path) as file:
        for block in sorted(file, key=in_natural_order):
            ids = [name.decode() for name in file[f"{block}/snplist"][()]]
            if ids and file[f"{block}/ldblk"].shape != (len(ids), len(ids)):
                raise OSError
            members = pl.DataFrame({"variant": ids}, {"variant": pl.String}).with_row_index("place")
            yield members.with_columns(file=pl.lit(str(path)), block=pl.lit(block))


def read(path: Path, n_samples: int | None) -> LDPanel:
    """Read a PRS-CS panel. `path` is its folder, or one chromosome's file in that folder."""
    folder = path if path.is_dir() else path.parent
    # A list for one population is preferred to PRS-CSx's list for several.
    snpinfo_files = sorted(folder.glob("snpinfo_*_hm3*"), key=lambda file: "_mult_" in file.name)
    if not snpinfo_files:
        raise InputError(f"{folder}: there is no snpinfo file, which names the alleles. Unpack the whole panel.")
    n_samples = n_samples or _PUBLISHED_SIZES.get(folder.resolve().name)
    if n_samples is None:
        raise InputError(f"{folder}: PRS-CS's files do not say how many samples they are from. Give --ld-samples.")
    listed = read_variants(snpinfo_files[0], _COLUMNS, {}).with_columns(cm=0.0)
    if named := BLOCK_FILE.fullmatch(path.name):
        files, listed = [path], listed.filter(pl.col("chrom") == named[2])
    else:
        source = snpinfo_files[0].name.split("_")[-2]
        chromosomes = sorted(listed["chrom"].unique(), key=in_natural_order)
        files = [folder / f"ldblk_{source}_chr{chrom}.hdf5" for chrom in chromosomes]

    members = pl.concat(block for file in files for block in _members(file))
    variants = members.join(listed, "variant", maintain_order="left").unique(
        "variant", keep="first", maintain_order=True
    )
    if variants.is_empty():
        raise InputError(
            f"{snpinfo_files[0]}: it lists none of the variants in {files[0].name}. Unpack the whole panel again."
        )
    blocks = variants.group_by("file", "block", maintain_order=True).agg("place")

    @functools.lru_cache(maxsize=4)
    def read_block(number: int) -> np.ndarray:
        name, block, places = blocks.row(int(number))
        with _open(Path(name)) as file:
            return checked_correlations(file[f"{block}/ldblk"][()][np.ix_(places, places)], f"{name}, {block}")

    sizes = blocks["place"].list.len().to_numpy().astype(np.int64)
    dropped = [
        dropped_rows("variant", members.join(listed, "variant", "anti")["variant"].sort(), "not in the snpinfo file"),
        dropped_rows("variant", listed.join(members, "variant", "anti")["variant"].sort(), "in no LD block"),
    ]
    panel = panel_of_blocks(variants.select(PANEL_SCHEMA.names()), n_samples, sizes, read_block)
    return replace(panel, sources=(*files, snpinfo_files[0]), dropped=pl.concat(dropped))
