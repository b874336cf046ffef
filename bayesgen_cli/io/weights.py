"""Weights for scoring: an `effects` table, a PGS Catalog scoring file, or any table of ID, allele and weight."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.alleles import variant_labels
from bayesgen_cli.data.weights import GENOTYPE_WEIGHTS, ScoreWeights, additive_weights
from bayesgen_cli.io.id_tables import VARIANT_NAMES
from bayesgen_cli.io.missing_codes import refuse_codes_among_estimates
from bayesgen_cli.io.patterns import Names, named_files
from bayesgen_cli.io.table import Table, open_table

# In order of preference. A harmonised file's positions are on another build than its author's.
# `Allele1`, `ALT` and `REF` are left out: programs differ on which of them the effect belongs to.
COLUMN_NAMES = {
    "variant": (*(name for name in VARIANT_NAMES if name != "id"), "name", "id"),
    "chrom": ("hm_chr", "chrom", "chr_name", "chr", "chromosome"),
    "pos": ("hm_pos", "pos", "chr_position", "bp", "position", "base_pair_location"),
    "effect_allele": ("effect_allele", "a1", "ea", "risk_allele", "counted_allele", "allele"),
    "other_allele": ("other_allele", "a2", "a0", "oa", "nea", "non_effect_allele", "reference_allele"),
    "weight": ("effect_weight", "beta", "weight", "effect", "effect_size", "a1_effect", "b", "score"),
    "odds_ratio": ("or", "odds_ratio", "hr", "hazard_ratio", "rr", "risk_ratio", "relative_risk"),
    "freq": ("freq", "allelefrequency_effect", "effect_allele_frequency", "eaf", "a1_freq", "a1_frq", "af1"),
}
_HEADER_MARKS = (*VARIANT_NAMES, "effect_allele", "effect_weight", "allele", "beta", "weight")
_PLINK_ORDER = ("variant", "effect_allele", "weight")

# The PGS Catalog's own columns.
_BY_DOSAGE = ("dosage_0_weight", "dosage_1_weight", "dosage_2_weight")
_SEVERAL_VARIANTS = ("is_haplotype", "is_diplotype", "is_interaction")
_CATALOG = (
    "hm_rsID",
    "hm_inferOtherAllele",
    "weight_type",
    "is_dominant",
    "is_recessive",
    *_SEVERAL_VARIANTS,
    *_BY_DOSAGE,
)
_TRUE, _FALSE = ["true", "t", "1"], ["false", "f", "0"]
_RATIO = re.compile(r"(?i)\b(OR|HR|RR)\b|odds|hazard|relative.risk")
_LOGARITHM = re.compile(r"(?i)log|\bln|beta")
_MIN_WEIGHTS_MOSTLY_NEAR_ONE = 10
_MIN_WEIGHTS_ALL_NEAR_ONE = 5
"""Weights are suspected of being odds ratios from this many that are mostly near 1, or this many that all are."""


def _chosen_columns(header: Table, given: Mapping[str, str]) -> dict[str, str]:
    """Find the columns that the user gave for each role, by name or by number."""
    chosen = {}
    for role, name in given.items():
        if name.lower() == "none" and name not in header.columns:
            continue
        by_number = name.isdecimal() and name not in header.columns and 1 <= int(name) <= len(header.columns)
        chosen[role] = header.columns[int(name) - 1] if by_number else header.require(name, f"--column {role}=")
    return chosen


def _find_columns(header: Table, given: Mapping[str, str]) -> dict[str, str]:
    """Find the column of each role, with the user's choices first. Stop if one that is needed is missing or unclear."""
    detected = {role: header.find(*names) for role, names in COLUMN_NAMES.items() if role not in given}
    detected |= {name: header.find(name) for name in _CATALOG}
    if not header.has_header and len(header.columns) == len(_PLINK_ORDER) and given.keys() <= {"weight", "odds_ratio"}:
        detected |= dict(zip(_PLINK_ORDER, header.columns, strict=True))
    chosen = _chosen_columns(header, given)
    overridden = {
        "variant": ["hm_rsID"],
        "weight": ["odds_ratio", *_BY_DOSAGE],
        "odds_ratio": ["weight", *_BY_DOSAGE],
    }
    usual_effect = header.find(*COLUMN_NAMES["effect_allele"])
    if usual_effect is not None and chosen.get("effect_allele", usual_effect) != usual_effect:
        # The frequency and the other allele describe the usual column.
        overridden["effect_allele"] = ["freq", "other_allele"]
    unwanted = {role for name in chosen for role in overridden.get(name, [])}
    roles = {
        role: name for role, name in detected.items() if name and role not in unwanted and name not in chosen.values()
    }
    roles |= chosen
    if "weight" in roles:
        roles.pop("odds_ratio", None)

    def column_error(problem: str, cure: str) -> InputError:
        columns = examples(header.columns, 20) if header.has_header else f"1 to {len(header.columns)}, with no header"
        return InputError(f"{header.source}: {problem}. The columns are {columns}. Give --column {cure}.")

    if not ({"variant", "hm_rsID"} & roles.keys() or {"chrom", "pos"} <= roles.keys()):
        raise column_error(
            "no column names the variants", "variant=NAME, or chrom=NAME and pos=NAME (a number does for NAME)"
        )
    if "effect_allele" not in roles:
        raise column_error("no column is clearly the allele that the weights count", "effect_allele=NAME")
    if not ({"weight", "odds_ratio"} & roles.keys() or roles.keys() >= set(_BY_DOSAGE)):
        raise column_error("no column is clearly the weight", "weight=NAME")
    conflicting = [column for name in COLUMN_NAMES["weight"] if (column := header.find(name))]
    if len(conflicting) > 1 and not header.find("effect_weight") and not {"weight", "odds_ratio"} & chosen.keys():
        raise column_error(f"any of {examples(conflicting)} could be the weight", "weight=NAME")
    return roles


def _flag(block: Table, column: str) -> pl.Series:
    """Read a column of TRUE and FALSE, where a missing value is false."""
    cells = block.text(column).str.to_lowercase()
    block.refuse(column, ~cells.is_in(_TRUE + _FALSE), "is neither TRUE nor FALSE. Correct it.")
    return cells.is_in(_TRUE).fill_null(False)


def _parse_column(block: Table, role: str, column: str) -> pl.Series:
    """Read and check a column, as the type that its role has."""
    if role == "pos":
        return block.whole_numbers(column)
    if role.startswith("is_"):
        return _flag(block, column)
    if role not in ("weight", "odds_ratio", "freq", *_BY_DOSAGE):
        cells = block.cells[column]
        return cells.set((cells == ".") | (cells == "NA"), None) if cells.is_in([".", "NA"]).any() else cells
    values = block.numbers(column, ["NR"] if role == "freq" else [], "Correct it, or choose another --column.")
    if role == "freq":
        block.refuse(column, (values < 0) | (values > 1), "is not a frequency. Correct it, or rename the column.")
    if role == "odds_ratio":
        block.refuse(column, values <= 0, f"is not an odds ratio. If it is a logarithm, give --column weight={column}.")
    return values


def _as_weights(table: pl.DataFrame) -> pl.DataFrame:
    """Turn a table with a column for each role into the columns of `ScoreWeights.table`."""

    def column(role: str, kind: type[pl.DataType], default: bool | None = None) -> pl.Expr:
        return pl.col(role) if role in table.columns else pl.lit(default, kind)

    weight = pl.col("odds_ratio").log() if "odds_ratio" in table.columns else column("weight", pl.Float64)
    dominant, recessive = column("is_dominant", pl.Boolean, False), column("is_recessive", pl.Boolean, False)
    by_genotype = additive_weights(weight)
    by_genotype[GENOTYPE_WEIGHTS[1]] = pl.when(recessive).then(0.0).otherwise(weight)
    by_genotype[GENOTYPE_WEIGHTS[2]] = pl.when(dominant | recessive).then(weight).otherwise(2 * weight)
    if set(_BY_DOSAGE) <= set(table.columns):
        by_dosage = pl.all_horizontal(pl.col(_BY_DOSAGE).is_not_null())
        by_genotype = {
            name: pl.when(by_dosage).then(dosage_column).otherwise(by_genotype[name])
            for name, dosage_column in zip(GENOTYPE_WEIGHTS, _BY_DOSAGE, strict=True)
        }
    other = pl.coalesce(column("other_allele", pl.String), column("hm_inferOtherAllele", pl.String))
    unusable = (
        pl.when(pl.any_horizontal(column(name, pl.Boolean, False) for name in _SEVERAL_VARIANTS))
        .then(pl.lit("a haplotype or an interaction"))
        .when(dominant & recessive)
        .then(pl.lit("flagged both dominant and recessive"))
        .when(by_genotype[GENOTYPE_WEIGHTS[2]].is_null())
        .then(pl.lit("no weight"))
        .when(pl.col("effect_allele").is_null())
        .then(pl.lit("no effect allele"))
    )
    return table.select(
        variant=pl.coalesce(column("hm_rsID", pl.String), column("variant", pl.String)),
        chrom=column("chrom", pl.String),
        pos=column("pos", pl.Int64),
        effect_allele="effect_allele",
        # `A/T` lists the alleles that it may be.
        other_allele=pl.when(~other.str.contains("/", literal=True)).then(other),
        freq=column("freq", pl.Float64),
        **by_genotype,
        term=dominant.cast(pl.UInt8) + 2 * recessive.cast(pl.UInt8),
        unusable=unusable,
    )


def _catalog_metadata(preamble: list[str]) -> dict[str, str]:
    """Read the PGS Catalog's header: `#genome_build=GRCh37` in format 2.0, or `# Original Genome Build = GRCh37`."""
    pairs = (line.strip('#\t," ').partition("=") for line in preamble)
    return {re.sub(r"\W+", "_", key.strip().lower()): value.strip() for key, _, value in pairs}


def _holds_ratios(values: pl.Series, weight_type: str, source: str, column: str) -> bool:
    """Tell whether a column of weights holds odds or hazard ratios, whose logarithms are what add up.

    Some files that are labelled so hold the logarithms already. Those are of both signs, or mostly near 0.
    """
    weights = values.drop_nulls().to_numpy()
    if not weights.size or weights.min() <= 0:
        return False
    median = float(np.median(weights))
    if _RATIO.search(weight_type) and not _LOGARITHM.search(weight_type):
        return median > 0.5
    # Effects that are all given for the raising allele are positive too, but many of them lie near 0. The bounds
    # here are chosen, and only decide whether to ask the user. Scores in whole or half points are never ratios.
    mostly_near = weights.size >= _MIN_WEIGHTS_MOSTLY_NEAR_ONE and np.mean(weights > 0.5) >= 0.8 and 0.8 < median < 2
    all_near = weights.size >= _MIN_WEIGHTS_ALL_NEAR_ONE and 0.6 < weights.min() < weights.max() < 1.7
    if (mostly_near or all_near) and np.unique(weights[weights % 0.5 != 0]).size >= 3:
        raise InputError(
            f"{source}: the weights in {column!r} are all positive and lie near 1, as odds ratios do. If they are, "
            f"give --column odds_ratio={column}; if not, --column weight={column}."
        )
    return False


@dataclass(frozen=True)
class _WeightsFile:
    """The weights of one file, with the metadata in its header."""

    weights: ScoreWeights
    metadata: dict[str, str]

    @property
    def declared_variants(self) -> int:
        """Return the number of variants that the header states, or 0."""
        count = self.metadata.get("variants_number", self.metadata.get("number_of_variants", ""))
        return int(count) if count.isdecimal() else 0


def _read_part(path: str, columns: Mapping[str, str]) -> _WeightsFile:
    """Read one file of weights, taking logarithms if they are ratios."""
    with open_table(path, [*_HEADER_MARKS, *(name for name in columns.values() if not name.isdecimal())]) as file:
        source, roles = file.header.source, _find_columns(file.header, columns)
        table = pl.concat(
            pl.DataFrame({role: _parse_column(block, role, column) for role, column in roles.items()})
            for block in file.blocks(list(roles.values()))
        )
    metadata = _catalog_metadata(file.preamble)
    ratio_column = roles.get("odds_ratio")
    for role in sorted(roles.keys() & {"weight", "odds_ratio"}):
        refuse_codes_among_estimates(table[role], source, roles[role])
    if "weight" in roles and "weight" not in columns:
        types = table["weight_type"].drop_nulls().unique().to_list() if "weight_type" in roles else []
        if _holds_ratios(table["weight"], " ".join([metadata.get("weight_type", ""), *types]), source, roles["weight"]):
            table = table.rename({"weight": "odds_ratio"})
            ratio_column = roles["weight"]
    if ratio_column:
        log.info(f"{source}: the weights are the logarithms of {ratio_column!r}.")
    build = metadata.get("hmpos_build") or metadata.get("genome_build") or metadata.get("original_genome_build")
    return _WeightsFile(
        ScoreWeights(_as_weights(table), source, "pgs_id" in metadata, None if build == "NR" else build), metadata
    )


def _require_one_score(parts: list[_WeightsFile]) -> None:
    """Stop if the files name different scores or builds, or give one variant different weights."""
    cure = "Give the parts of one score, and run `score` again for another."
    for what, values in (
        ("scores", {part.metadata.get("pgs_id") for part in parts}),
        ("genome builds", {part.weights.build for part in parts}),
    ):
        if len(known := sorted(filter(None, values))) > 1:
            raise InputError(f"--weights: the files are of different {what}, {examples(known)}. {cure}")
    alleles = pl.col("effect_allele", "other_allele")
    site = pl.struct("variant", "chrom", first=pl.min_horizontal(alleles), second=pl.max_horizontal(alleles))
    conflicting = (
        pl.concat(
            table.with_columns(variant=variant_labels(table), file=number)
            for number, table in enumerate(part.weights.table for part in parts)
        )
        .filter(site.is_duplicated())
        .filter(
            pl.col("file").n_unique().over(site) > 1, pl.struct(alleles, *GENOTYPE_WEIGHTS).n_unique().over(site) > 1
        )
    )
    if conflicting.height:
        first, second = (parts[k].weights.source for k in conflicting["file"].unique().sort()[:2])
        ids = conflicting["variant"].unique(maintain_order=True)
        raise InputError(f"{first} and {second} give different weights to {examples(ids)}. {cure}")


def read_weights(paths: Names, columns: Mapping[str, str] | None = None) -> ScoreWeights:
    """Read one score, from a file or from parts that add up, such as `chr{1..22}.txt`.

    `columns` gives a column's name, its number from 1, or "none", for any key of `COLUMN_NAMES`.
    """
    columns = columns or {}
    if unknown := sorted(columns.keys() - COLUMN_NAMES.keys()):
        raise SettingError(f"--column: {unknown[0]!r} is not one of {', '.join(COLUMN_NAMES)}.")
    if {"weight", "odds_ratio"} <= columns.keys():
        raise SettingError("--column: give weight or odds_ratio, not both.")
    parts = [_read_part(path, columns) for path in named_files(paths)]
    weights = parts[0].weights
    if len(parts) > 1:
        _require_one_score(parts)
        source = f"{weights.source} and {len(parts) - 1} more"
        weights = replace(weights, table=pl.concat(part.weights.table for part in parts), source=source)
    if weights.table.height < (declared := max(part.declared_variants for part in parts)):
        raise InputError(
            f"{weights.source}: the header promises {declared:,} variants, and there are {weights.table.height:,}. "
            "Fetch the file again or, if rows were removed on purpose, delete that line of the header."
        )
    return weights
