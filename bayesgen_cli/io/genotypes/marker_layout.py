"""A marker table's header: which way round the table is, and which columns hold labels."""

import math
import re
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.io.table_layout import MISSING_WORDS, find_layout, plain_name, split_line
from bayesgen_kernels.arrays import Floats

# By role, the plain names of the columns that may come before the genotypes, in order of preference.
_SAMPLE_LABELS = {
    "iid": "iid sample sampleid individual individualid ind animal animalid line lineid taxa taxon gid accession "
    "genotype entry variety id name",
    "fid": "fid family familyid",
    "sex": "sex",
    "phenotype": "phenotype",
    "": "pat mat sid sire dam father mother y trait pheno status gender generation group herd pop population",
}
_MARKER_LABELS = {
    "variant": "marker markerid markername snp snpid snpname rs rs# rsid variant variantid locus probesetid id name",
    "chrom": "chr chrom chromosome",
    "pos": "pos position bp",
    "cm": "cm (c)m",
    "effect_allele": "counted effectallele",
    "other_allele": "otherallele alt",
    "": "ref a1 a2 allele alleles allele1 allele2 allelea alleleb strand",
}
_ROLES = {
    rows: {name: role for role, names in labels.items() for name in names.split()}
    for rows, labels in (("samples", _SAMPLE_LABELS), ("markers", _MARKER_LABELS))
}
_HEADINGS = {*_SAMPLE_LABELS["iid"].split(), *_MARKER_LABELS["variant"].split(), *_MARKER_LABELS["chrom"].split()}
_AMBIGUOUS_HEADINGS = {"id", "name"}
_NEVER_GENOTYPES = {"id", "iid", "fid", "sample", "sex", "phenotype", "marker", "snp", "chr", "chrom", "pos"}
_MARKER_NAME = re.compile(
    r"(rs|ss|snp|marker|mrk|mk|m|locus|loc|qtl|ax|affx)[-_. ]?\d+([-_.].*)?|\w+:\d+(:.*)?|(s|chr)\d+[a-z]?_\d{3,}"
    r"|(ars-|btb-|bta-|hapmap|bovinehd|wpt[-.]|wsnp_|pze-|solcap_).*",
    re.IGNORECASE,
)
_COMPONENT_NAME = re.compile(r"(pc|pca|pcoa|mds|ev|eigenvector|dim|comp|axis|q|k|cluster)[-_. ]?\d{1,3}(_avg)?", re.I)
# A smaller table could be symmetric by chance.
_MIN_SIZE_TO_CHECK_SYMMETRY = 5
_CODE = re.compile(r"-?[0-29]([.,]\d*)?")


@dataclass(frozen=True)
class MarkerLayout:
    """Where a marker table's header, labels and genotypes are."""

    separator: str
    header_line: int
    """The header's line number, from 0."""
    samples_in_rows: bool
    labels: dict[str, int]
    """The column number of each label, by its role, such as "iid" or "pos"."""
    n_labels: int
    names: list[str]
    """The names of the genotype columns, which follow the labels."""


def _are_codes(cells: list[str]) -> bool:
    """Tell whether every cell is a genotype code or a missing value."""
    return all(_CODE.fullmatch(cell.strip()) or cell.strip().lower() in MISSING_WORDS for cell in cells)


def _header(lines: list[str], source: str) -> tuple[str, int, list[str]]:
    """Give the separator, the header's line and its cells.

    Sample IDs are often numbers, so any line whose cells are not genotype codes may be the header.
    """
    layout = find_layout(lines, _HEADINGS, ())
    if layout is None or layout.width < 2:
        raise InputError(f"{source}: this is neither a genotype format that is known nor a table. Check the path.")
    if layout.header:
        return layout.separator, layout.start, [""] * (layout.width - len(layout.header)) + layout.header
    above = [k for k in range(layout.start) if lines[k].strip()][-1:]
    for k in (*above, layout.start):
        cells = [cell.strip() for cell in split_line(lines[k], layout.separator)][: layout.width]
        if len(cells) >= layout.width - 1 and all(cells[1:]) and not _are_codes(cells[len(cells) // 2 :]):
            return layout.separator, k, [""] * (layout.width - len(cells)) + cells
    raise InputError(
        f"{source}, line {layout.start + 1}: the table has no header, so its columns cannot be matched to anything. "
        "Add a line that names them."
    )


def _n_labels(header: list[str], body: list[list[str]], rows: str) -> int:
    """Count the leading columns of labels, if rows are `rows`. The first column is one whatever it is called."""

    def is_label(k: int) -> bool:
        role = _ROLES[rows].get(plain_name(header[k]))
        # A sample may be called A1 or REF.
        if rows == "markers" and role in ("", "effect_allele", "other_allele"):
            return 2 * sum(_are_codes(cells[k : k + 1]) for cells in body) < len(body)
        return role is not None

    return next((k for k in range(1, len(header)) if not is_label(k)), len(header))


def _look_like_markers(names: list[str]) -> bool:
    """Tell whether most of the names have the usual form of a marker's name."""
    return 2 * sum(bool(_MARKER_NAME.fullmatch(name)) for name in names) > len(names)


def _infer_orientation(header: list[str], body: list[list[str]], source: str) -> str:
    """Decide from the headings and names whether rows are "samples" or "markers", and stop if unsure."""
    row_names = [cells[0] for cells in body]
    by_headings = {
        rows
        for rows, roles in _ROLES.items()
        if any(
            plain_name(name) in roles.keys() - _AMBIGUOUS_HEADINGS for name in header[: _n_labels(header, body, rows)]
        )
    }
    markers_in_header, markers_in_first_column = _look_like_markers(header[1:][-50:]), _look_like_markers(row_names)
    # Mice are called m1 as often as markers are, so names that look like markers count for less than a heading.
    by_names = set()
    if markers_in_header != markers_in_first_column:
        by_names.add("samples" if markers_in_header else "markers")
    candidates = by_headings if by_headings == {"samples"} else by_headings | by_names
    if not candidates and plain_name(header[0]) == "id" and not markers_in_first_column:
        candidates = {"samples"}
    if len(candidates) != 1:
        raise InputError(
            f"{source}: the rows ({examples(row_names)}) could be samples or markers, and so could the columns "
            f"({examples(header[1:])}). Give --marker-rows samples or --marker-rows markers."
        )
    return candidates.pop()


def _refuse_late_labels(header: list[str], body: list[list[str]], place: str) -> None:
    """Stop if a label comes after the genotypes, where sex or chromosome numbers would pass for calls."""
    first = max(_n_labels(header, body, rows) for rows in _ROLES)
    if late := [name for name in header[first:] if name.lower() in _NEVER_GENOTYPES]:
        raise InputError(f"{place}: the column {late[0]!r} comes after genotypes. Move IDs and other labels first.")


def _evidence_of_pairwise_matrix(corner: Floats) -> str | None:
    """Say why the top left corner of a table is that of relationships or distances between samples, if it is."""
    pairs = np.triu_indices(len(corner), 1)
    above, below, diagonal = corner[pairs], corner.T[pairs], corner.diagonal()
    symmetric = np.allclose(above, below, atol=1e-6)
    # Unlike genotypes, each sample is on average more like itself than like the others.
    like_kinship = (diagonal > 0).all() and np.median(diagonal) > np.median(np.fmax(above, below))
    like_distances = not diagonal.any() and np.mean(np.fmax(above, below) % 1 > 0) > 0.5
    if symmetric and (like_kinship or like_distances):
        return "it is symmetric"
    fractional_shares = sorted(np.mean(np.nan_to_num(half) % 1 > 0) for half in (above, below))
    one_is_empty = not (np.nan_to_num(above).any() and np.nan_to_num(below).any())
    return "it is triangular" if one_is_empty and fractional_shares[1] > 0.5 else None


def _refuse_other_matrices(header: list[str], body: list[list[str]], source: str) -> None:
    """Stop if the first rows look like a GRM, distances or ancestry PCs, which would pass for dosages."""
    first = max(_n_labels(header, body, rows) for rows in _ROLES)
    names = header[first:]
    if (
        names
        and all(map(_COMPONENT_NAME.fullmatch, names))
        and not _are_whole([c for cells in body for c in cells[first:]])
    ):
        raise InputError(
            f"{source}: the columns {examples(names)} are principal components or ancestry proportions, and not "
            "markers. Give --geno the genotypes, and this table to --covar."
        )
    size = min(len(body), len(names), *(len(cells) - first for cells in body))
    if size < _MIN_SIZE_TO_CHECK_SYMMETRY:
        return
    row_names = [cells[first - 1].strip() for cells in body]
    # Samples and markers may both be numbered, so numbers alone say nothing.
    named_alike = set(row_names) <= set(names) and not all(name.isdecimal() for name in row_names)
    corner = np.array([[cell_number(cell) for cell in cells[first:][:size]] for cells in body[:size]])
    clue = "its rows and columns have the same names" if named_alike else _evidence_of_pairwise_matrix(corner)
    if clue:
        raise InputError(
            f"{source}: this is a relationship matrix or a distance matrix between samples, since {clue}, and not a "
            "table of markers. Give --geno the genotypes. `gwas` takes a relationship matrix as --kinship."
        )


def _are_whole(cells: list[str]) -> bool:
    """Tell whether no cell is a fractional number."""
    return not any(cell_number(cell) % 1 > 0 for cell in cells)


def cell_number(cell: str) -> float:
    """Read a cell with a decimal point or comma. Anything else is NaN."""
    try:
        # Python would read 1_0 as 10.
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
    except ValueError:
        return math.nan


def find_marker_layout(lines: list[str], source: str, rows: str | None) -> MarkerLayout:
    """Find the layout from a table's first lines. `rows` is what the user said its rows are, if anything."""
    separator, start, header = _header(lines, source)
    body = [split_line(line, separator) for line in lines[start + 1 :] if not line.startswith("#")]
    body = [cells for cells in body if cells and cells[0].strip() and [cell.strip() for cell in cells] != header]
    _refuse_late_labels(header, body, f"{source}, line {start + 1}")
    _refuse_other_matrices(header, body, source)
    rows = rows or _infer_orientation(header, body, source)
    n_labels = _n_labels(header, body, rows)
    places = {plain_name(name): k for k, name in enumerate(header[:n_labels])}
    labels: dict[str, int] = {}
    for name, role in _ROLES[rows].items():
        if role and name in places:
            labels.setdefault(role, places[name])
    if 0 not in labels.values():
        labels.setdefault("iid" if rows == "samples" else "variant", 0)
    names = header[n_labels:]
    no_ids = n_labels == 1 and _look_like_markers(header[:1]) and rows == "samples"
    if not names or no_ids or (rows == "samples" and "iid" not in labels):
        raise InputError(f"{source}, line {start + 1}: a marker table needs a column of IDs, then the genotypes.")
    if "" in names:
        raise InputError(f"{source}, line {start + 1}: column {n_labels + names.index('') + 1} has no name. Name it.")
    if unused := [name for k, name in enumerate(header[:n_labels]) if name and k not in labels.values()]:
        log.info(f"{source}: the columns {examples(unused, 10)} are not genotypes, and are not read.")
    return MarkerLayout(separator, start, rows == "samples", labels, n_labels, names)
