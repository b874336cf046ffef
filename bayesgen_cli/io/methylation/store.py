"""Our HDF5 store of methylation. docs/methylation.md gives its layout, which every later release must read."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.hdf5 import Format
from bayesgen_cli.data.methylation import PLACE_SCHEMA, Methylation
from bayesgen_cli.io.checksums import BlockChecker, BlockHasher
from bayesgen_cli.io.frames import read_frame, write_frame
from bayesgen_cli.io.methylation.kinds import STORE_KIND
from bayesgen_cli.io.methylation.values import rows_in

STORE = Format(STORE_KIND, 2, "Make a methylation store with `bayesgen import`.")


def _text(*names: str) -> pl.Schema:
    """Make a schema of text columns."""
    return pl.Schema(dict.fromkeys(names, pl.String()))


def write_store(methylation: Methylation, path: Path, threads: int = 1) -> None:
    """Write the values, probes, samples and phenotypes, with checksums."""
    with STORE.create(path, libver=("v108", "v108")) as file:
        file.attrs["scale"] = np.bytes_(methylation.scale)
        write_frame(file, "probes", methylation.probes.with_columns(pl.col(pl.Int64).fill_null(-1)))
        write_frame(file, "samples", methylation.iids.to_frame("iid"))
        # As values, since HDF5 would read users' column names as paths.
        names = methylation.phenotypes.columns
        cells = methylation.phenotypes.get_columns()
        write_frame(file, "phenotype_names", pl.DataFrame({"name": names}, _text("name")))
        write_frame(file, "phenotypes", pl.concat([pl.Series("value", [], pl.String), *cells]).to_frame())
        values = file.create_dataset("values", (methylation.n_probes, methylation.n_samples), "<f8", fill_time="never")
        hasher = BlockHasher()
        for block, index in methylation.each_block(lambda block, index: (block, index), threads, "Writing"):
            values[index[0] : index[-1] + 1] = block
            hasher.update(block.astype("<f8", copy=False))
        hasher.attach_to(values)


def read_store(path: Path) -> Methylation:
    """Open a store, whose values are verified as they are read."""
    with STORE.open(path) as file:
        places = PLACE_SCHEMA if "pos" in file["probes"] else {}
        probes = read_frame(file["probes"], pl.Schema({"probe": pl.String(), **places}))
        iids = read_frame(file["samples"], _text("iid"))["iid"]
        names = read_frame(file["phenotype_names"], _text("name"))["name"]
        cells = read_frame(file["phenotypes"], _text("value"))["value"].replace("", None)
        values, scale = file["values"], file.attrs["scale"].decode()
        offset = values.id.get_offset()
        if values.shape != (probes.height, iids.len()) or values.dtype != "<f8" or offset is None:
            raise InputError(f"{path}: another program has changed this store. {STORE.cure}")
        check = BlockChecker(values)
    probes = probes.with_columns(pl.col(pl.String).replace("", None), pl.col(pl.Int64).replace(-1, None))
    with path.open("rb") as stream:
        methylation = Methylation(str(path), probes, iids, rows_in(stream, offset, iids.len(), check), scale)
    columns = [cells.slice(i * iids.len(), iids.len()).alias(name) for i, name in enumerate(names)]
    return replace(methylation, phenotypes=pl.DataFrame(columns))
