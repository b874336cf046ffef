"""Which module reads a file. Each is imported only when it is needed, since some load large libraries."""

import importlib
import re
from pathlib import Path
from typing import Any

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.io.genotypes.labels import check_samples, with_multiallelic
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.genotypes.tabix import index_of, region_bytes
from bayesgen_cli.io.stream import look_ahead, open_inflated, stream_of

# `read(path, reading)`: known by their suffix, or else by their first bytes. These need a real file.
_FILES = {
    "plink": ((".bed",), rb"\x6c\x1b[\x00\x01]"),
    "pgen": ((".pgen",), rb"\x6c\x1b"),
    "store": ((".h5", ".hdf5"), rb"\x89HDF"),
    "bgen": ((".bgen",), rb"(?s).{7}\x00.{8}bgen"),
}
# `read(stream, path, reading)`: known by their first bytes once inflated.
_STREAMS = {
    "bcf": rb"BCF\x02",
    "vcf": rb"(?i)(\xef\xbb\xbf)?\s*(##fileformat=VCF|(##.*\n)*#CHROM\sPOS\sID\sREF|##(INFO|FORMAT|contig)=)",
    "markers": rb"",
}
_HEAD_BYTES = 4096


def _reader(name: str) -> Any:
    """Import the reader of one genotype format."""
    return importlib.import_module(f"{__package__}.{name}").read


def _read_regions(name: str, path: Path, index: Path, reading: Reading) -> Genotypes:
    """Read the part of a VCF or BCF that its index gives for the regions."""
    log.info(f"{path.name}: {index.name} finds the region, so the variants far from it are neither read nor listed.")
    try:
        return _reader(name)(stream_of(region_bytes(path, index, reading.regions)), path, reading)
    except InputError as error:
        # Lines cannot be counted from the start of the file.
        raise InputError(re.sub(r", line \d+ ", ": a line in the region ", str(error), count=1)) from None


def _read(path: Path, reading: Reading) -> tuple[str, Genotypes]:
    """Recognise a file's format by its suffix or first bytes, and read it."""
    for name, (suffixes, _) in _FILES.items():
        if path.suffix.lower() in suffixes and path.is_file():
            return name, _reader(name)(path, reading)
    if path.suffix == ".012" and any(Path(f"{path}.{end}").exists() for end in ("indv", "pos")):
        return "vcftools", _reader("vcftools")(path, reading)
    if path.suffix.lower() in (".ped", ".map", ".tped"):
        raise InputError(f"{path}: PLINK's text formats are not read. Convert the set with `plink --make-bed`.")
    with open_inflated(path, reading.threads) as inflated:
        head, stream = look_ahead(inflated, _HEAD_BYTES)
        if not head.strip():
            raise InputError(f"{source_name(path)}: the file is empty. Check the step that made it.")
        for name, (suffixes, magic) in _FILES.items():
            if re.match(magic, head):
                if name == "store" and path.is_file() and path.suffix != ".gz":
                    return name, _reader(name)(path, reading)
                raise InputError(
                    f"{source_name(path)}: this format cannot be piped, compressed or renamed. "
                    f"Give it as a file that ends in {suffixes[0]}."
                )
        name = next(name for name, magic in _STREAMS.items() if re.match(magic, head))
        if name == "markers" and re.search(r"\.vcf(\.b?gz)?$", path.name.lower()):
            name = "vcf"
        if name != "markers" and reading.regions and (index := index_of(path)):
            return name, _read_regions(name, path, index, reading)
        return name, _reader(name)(stream, path, reading)


def read_file(path: Path, reading: Reading) -> tuple[str, Genotypes]:
    """Give the name of a file's format, and its genotypes, whose variant IDs are not yet unique."""
    name, genotypes = _read(path, reading)
    # Where a format keeps its samples in a file of their own, that is its last source.
    check_samples(genotypes.samples, source_name(genotypes.sources[-1]))
    if name == "markers" and genotypes.dosages:
        from bayesgen_cli.io.genotypes.haploid import with_haploids_doubled

        genotypes = with_haploids_doubled(genotypes, genotypes.variants["pos"] > 0)
    return name, with_multiallelic(genotypes)
