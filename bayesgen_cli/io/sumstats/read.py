"""From a file to checked summary statistics, with a record of every row that is left out."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.alleles import CONFLICT
from bayesgen_cli.data.dropped import count_dropped, nothing_dropped
from bayesgen_cli.data.sumstats import SumStats, without_rows
from bayesgen_cli.data.sumstats_filters import QualityFilters, repeated_rows
from bayesgen_cli.io.patterns import matching_files
from bayesgen_cli.io.sumstats import gwas_vcf, plausible
from bayesgen_cli.io.sumstats.header import HEADER_NAMES, MUNGED, SSF, Header, read_header
from bayesgen_cli.io.sumstats.metadata import Metadata, read_ssf_metadata, with_sizes
from bayesgen_cli.io.sumstats.rows import IMPOSSIBLE, TEXT_ROLES, convert
from bayesgen_cli.io.sumstats.sample_size import settle_sample_sizes
from bayesgen_cli.io.sumstats.settings import SumStatsSettings
from bayesgen_cli.io.sumstats.ssf import CHROMOSOME_NAMES
from bayesgen_cli.io.table import Table, TableFile, open_table

_MOST_IMPOSSIBLE = 0.05
_ENDINGS = (
    r"(?i)(\.(b?gz|zst|txt|[tc]sv|vcf|tbl|sumstats|raw|h|ma|fastgwa|regenie|stats|assoc|glm|linear|logistic|hybrid))+$"
)


@dataclass
class _Rows:
    table: pl.DataFrame
    dropped: list[pl.DataFrame]

    def drop(self, faults: Mapping[str, pl.Series]) -> None:
        self.table, lost = without_rows(self.table, faults)
        self.dropped += lost


def trait_name(path: str | Path) -> str:
    name = re.sub(r"(?i)([._-]?chr)?[._-]?(\{.*\}|\*)", "", Path(path).name)
    return "stdin" if str(path) == "-" else re.sub(_ENDINGS, "", name).strip("._-") or Path(path).name


def _open_table(path: str, settings: SumStatsSettings) -> AbstractContextManager[TableFile]:
    return open_table(path, HEADER_NAMES | set(settings.columns.values()))


def _of_one_trait(blocks: Iterator[Table], column: str, study: str | None) -> Iterator[Table]:
    """A long table can hold several traits, as `gwas` writes them."""
    names: dict[str, None] = {}
    for block in blocks:
        names |= dict.fromkeys(block.cells[column].drop_nulls().unique(maintain_order=True))
        if study is None and len(names) < 2:
            yield block
        elif study is not None and (rows := block.cells[column].eq_missing(study)).any():
            yield block.filter(rows)
    if len(names) > 1 if study is None else study not in names:
        problem = "it holds several traits" if study is None else f"there is no trait {study!r}"
        raise InputError(f"{block.source}: {problem}. Give --study one of {examples(names, 20)}.")


def _open(file: TableFile, path: str | Path, settings: SumStatsSettings) -> tuple[Header, Metadata, Iterator[Table]]:
    source = file.header.source
    if gwas_vcf.is_vcf(file.header):
        study = gwas_vcf.choose_study(file.header, file.preamble, settings.study)
        if any(name.lower() != "none" for name in settings.columns.values()):
            raise SettingError(f"{source}: GWAS-VCF fixes what each field holds. Give --column only as ROLE=none.")
        ignored = {"neg_log10_p" if role == "p" else role for role in settings.columns}
        columns = {role: key for role, key in gwas_vcf.HEADER.columns.items() if role not in ignored & {*gwas_vcf.KEYS}}
        blocks: Iterator[Table] = (
            gwas_vcf.spread(block, study) for block in file.blocks(gwas_vcf.needed_columns(study))
        )
        return replace(gwas_vcf.HEADER, columns=columns), gwas_vcf.read_metadata(file.preamble, study), blocks
    trait = file.header.find("trait")
    if settings.study is not None and trait is None:
        raise SettingError(
            f"{source}: --study needs a GWAS-VCF or a `trait` column, and this has neither. Leave it out."
        )
    header = read_header(file.header, settings.columns, settings.a1_inc)
    metadata = with_sizes(None, *header.counts) if header.counts else read_ssf_metadata(path)
    numeric = [column for role, column in header.columns.items() if role not in TEXT_ROLES]
    blocks = file.blocks([*header.columns.values(), *filter(None, [trait])], numeric)
    return header, metadata, _of_one_trait(blocks, trait, settings.study) if trait else blocks


def _later_blocks(paths: list[str], first: Header, settings: SumStatsSettings) -> Iterator[Table]:
    for path in paths[1:]:
        with _open_table(path, settings) as file:
            header, _, blocks = _open(file, path, settings)
            if header != first:
                raise InputError(f"{path}: its columns are not those of {paths[0]}. Give the parts of one study.")
            yield from blocks


def _gather(blocks: Iterator[Table], header: Header, metadata: Metadata, a1_inc: bool, threads: int) -> _Rows:
    def work(block: Table) -> _Rows:
        table, faults = convert(block, header.columns, a1_inc)
        if metadata.zero_based:
            table = table.with_columns(pl.col("pos") + 1)
        if header.file_format == SSF and table["chrom"].is_in(list(CHROMOSOME_NAMES)).any():
            table = table.with_columns(pl.col("chrom").replace(CHROMOSOME_NAMES))
        rows = _Rows(table.rechunk(), [])
        rows.drop(faults)
        return rows

    parts = list(map_in_order(work, blocks, threads))
    dropped = [nothing_dropped(), *(frame for part in parts for frame in part.dropped)]
    return _Rows(pl.concat([part.table for part in parts], rechunk=False), dropped)


def _refuse_if_spoilt(rows: _Rows, header: Header, source: str) -> None:
    counts = count_dropped(pl.concat(rows.dropped)).select("reason", "count").rows()
    for reason, count in counts:
        if (role := IMPOSSIBLE.get(reason)) and count > max(1, _MOST_IMPOSSIBLE * rows.table.height):
            raise InputError(
                f"{source}: {count:,} values in column {header.columns[role]!r} are out of range for {role}. "
                f"Give that column its true role with --column ROLE={header.columns[role]}, or ignore it with "
                f"--column {role}=none."
            )
    if rows.table.is_empty():
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts)
        raise InputError(f"{source}: no variant is left ({reasons}). Check the file, --column and the filters.")


def _check_filters(filters: QualityFilters, table: pl.DataFrame, source: str) -> None:
    freq = table.get_column("maf", default=table["freq"])
    for option, limit, values in (
        ("info", filters.info_min, table["info"]),
        ("maf", filters.maf_min, freq),
        ("n", filters.n_min, table["n"]),
    ):
        if limit and values.count() == 0:
            log.warning(f"{source}: there is no {option.upper()}, so --{option}-min drops nothing from this file.")


def read_sumstats(path: str | Path, settings: SumStatsSettings | None = None, threads: int = 1) -> SumStats:
    """Any of the common formats, known by its header. The rows keep the file's order.

    A pattern such as `chr{1..22}.txt` is one study in several files.
    """
    settings, source, paths = settings or SumStatsSettings(), source_name(path), matching_files(str(path))
    with _open_table(paths[0], settings) as file:
        header, metadata, blocks = _open(file, paths[0], settings)
        rows = _gather(
            chain(blocks, _later_blocks(paths, header, settings)), header, metadata, settings.a1_inc, threads
        )
    _refuse_if_spoilt(rows, header, source)
    # ldsc has judged the signs of its own files.
    if header.file_format != MUNGED or ("effect_allele" in header.columns and ".sumstats" not in source):
        plausible.check_signs(rows.table, header.columns, source, settings.a1_inc)
    plausible.check_z_against_p(rows.table, header.columns, source)
    if not settings.keep_p:
        rows.table = rows.table.drop("neg_log10_p", strict=False)
    sizes = settle_sample_sizes(rows.table, header, metadata, settings, source)
    rows.table = sizes.table
    if settings.need_n:
        rows.drop({"no sample size": rows.table["n"].is_null()})
    repeats = repeated_rows(rows.table)
    if len(paths) > 1 and repeats and repeats[CONFLICT].sum() > _MOST_IMPOSSIBLE * rows.table.height:
        raise InputError(f"{source}: these files are different studies of the same variants. Give --sumstats for each.")
    rows.drop(repeats)
    filters = replace(settings.filters, by_default=False) if header.file_format == MUNGED else settings.filters
    _check_filters(filters, rows.table, source)
    rows.drop(filters.failures(rows.table))
    if rows.table.is_empty():
        _refuse_if_spoilt(rows, header, source)
    sources = (*map(Path, paths), *([metadata.path] if metadata.path else []))
    reading = ", ".join(f"{role}={column}" for role, column in header.columns.items())
    return SumStats(
        rows.table,
        source,
        settings.study or trait_name(path),
        sizes.case_share,
        metadata.build,
        pl.concat(rows.dropped),
        header.file_format,
        sources,
        reading,
        n_is_effective=sizes.n_is_effective,
        implied_trait_sd=plausible.implied_trait_sd(rows.table),
    )
