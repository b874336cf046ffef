"""What a study says about itself outside its rows, and GWAS-SSF's file for that."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.table_layout import plain_name
from bayesgen_cli.io.text import open_text

_BUILDS = {"GRCh38": "grch38|hg38|b38", "GRCh37": "grch37|hg19|b37", "NCBI36": "ncbi36|hg18|b36"}


@dataclass(frozen=True)
class Metadata:
    """A study's sample sizes and genome build, and the file that they came from."""

    n: float | None = None
    cases: float | None = None
    controls: float | None = None
    """Either both counts are known, or neither."""
    build: str | None = None
    zero_based: bool = False
    """This is set if positions count from 0."""
    path: Path | None = None


def build_named_in(text: str) -> str | None:
    """Return the genome build that a text names in any common spelling, or None."""
    return next((build for build, names in _BUILDS.items() if re.search(names, text.lower())), None)


def with_sizes(n: float | None, cases: float | None, controls: float | None) -> Metadata:
    """Complete the sizes from those that are given. GWAS-VCF lists a quantitative trait's samples as controls."""
    if cases and not controls and n and n > cases:
        controls = n - cases
    return Metadata(cases + controls, cases, controls) if cases and controls else Metadata(n or controls or None)


def read_ssf_metadata(data_path: str | Path) -> Metadata:
    """Read `FILE-meta.yaml`, if there is one. The data may have been gzipped or unpacked since it was named."""
    stem = str(data_path).removesuffix(".gz")
    paths = (Path(f"{name}-meta.yaml") for name in (data_path, stem, f"{stem}.gz"))
    if (path := next(filter(Path.is_file, paths), None)) is None:
        return Metadata()
    import yaml

    def plain(mapping: dict) -> dict:
        return {plain_name(key): value for key, value in mapping.items()}

    try:
        with open_text(path) as stream:
            fields = plain(yaml.safe_load(stream))
        samples = [plain(sample) for sample in fields.get("samples") or [fields]]
        counts = [
            [float(sample.get(key) or 0) for sample in samples] for key in ("samplesize", "casecount", "controlcount")
        ]
        metadata = with_sizes(*(sum(values) if min(values) > 0 else None for values in counts))
    except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{path}: this is not GWAS-SSF metadata in YAML. Copy it again, or move it away.") from error
    zero_based = str(fields.get("coordinatesystem")).startswith("0")
    return replace(metadata, build=build_named_in(str(fields.get("genomeassembly"))), zero_based=zero_based, path=path)
