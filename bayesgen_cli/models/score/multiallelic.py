"""Weights at sites with several ALT alleles, where the copies of REF are not two less those of one ALT.

`Genotypes.multiallelic` holds a row for each ALT of such sites, in one or more *parts*.

In the genotypes, `effect_allele` is the ALT that a row counts, and `other_allele` is REF. A dosage byte is
`DOSAGE_UNIT` times the allele count, or `MISSING_DOSAGE`.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import chromosome_keys
from bayesgen_cli.data.genotypes import SYMBOLIC_ALLELE, Genotypes
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Ints

_SITE = ["chrom", "pos", "other_allele"]
_ALT = [*_SITE, "effect_allele"]
# Imputed dosages of a site's alleles may add up to a little over two copies.
_MAX_COPIES = round(2.2 * DOSAGE_UNIT)


def _alts(genotypes: Genotypes) -> pl.DataFrame:
    """List the rows of `genotypes.multiallelic`, with the `part` and the `row` in it that each is."""
    return pl.concat(
        part.variants.select("variant", *_ALT, part=number).with_row_index("row")
        for number, part in enumerate(genotypes.multiallelic)
    )


def ready_to_match(weights: pl.DataFrame, genotypes: Genotypes) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the weights and the genotypes' variants, changed so that a weight can find its multi-allelic site.

    The ALTs of a site were renamed, since they shared its ID, so they get that back. A weight that names REF alone
    would fit all of them, so it is given one.
    """
    variants = genotypes.variants
    if not genotypes.multiallelic:
        return weights, variants
    alts = _alts(genotypes).unique(_ALT, keep="first", maintain_order=True)
    wanted = weights["variant"].implode()
    shared_ids = alts.filter(pl.col("variant").is_in(wanted)).select(*_ALT, shared_id="variant")
    if shared_ids.height:
        variants = variants.join(shared_ids, _ALT, "left", maintain_order="left").with_columns(
            variant=pl.when(pl.col("variant").is_in(wanted))
            .then("variant")
            .otherwise(pl.coalesce("shared_id", "variant"))
        )
    if not weights["other_allele"].has_nulls():
        return weights, variants
    sites = alts.join(variants, _ALT, "semi", maintain_order="left").filter(pl.struct(_SITE).is_duplicated())
    sites = sites.select("variant", "pos", key=chromosome_keys(sites["chrom"]), ref="other_allele", alt="effect_allele")
    weights = weights.with_columns(
        key=chromosome_keys(weights["chrom"]), ref=pl.col("effect_allele").str.to_uppercase()
    )
    # Fill in a missing other allele with the site's first ALT, finding the site by ID and then by position.
    for keys in (["variant", "ref"], ["key", "pos", "ref"]):
        first = sites.select(*keys, "alt").unique(keys, keep="first", maintain_order=True)
        weights = weights.join(first, keys, "left", maintain_order="left")
        weights = weights.with_columns(pl.coalesce("other_allele", "alt")).drop("alt")
    return weights.drop("key", "ref"), variants


def _other_alts(variants: pl.DataFrame, genotypes: Genotypes) -> dict[int, tuple[int, Ints]]:
    """Map each variant's index, `place`, to the part and the rows of its site's other ALTs, if it has any.

    A site that was split into lines with IDs of their own is known by its position and REF. There an SNP and an indel
    are not combined, since one haplotype can carry both.
    """
    alts = _alts(genotypes)
    pairs = alts.join(variants.select("place", *_ALT), _ALT).join(alts, [*_SITE, "part"], suffix="_other")
    alt, other_alt = pl.col("effect_allele"), pl.col("effect_allele_other")
    ref_length = pl.col("other_allele").str.len_bytes()
    same_kind = (alt.str.len_bytes() == ref_length) == (other_alt.str.len_bytes() == ref_length)
    same_site = (pl.col("variant") == pl.col("variant_other")) | same_kind | other_alt.str.contains(SYMBOLIC_ALLELE)
    groups = (
        pairs.filter(alt != other_alt, same_site).group_by("place", "part").agg(pl.col("row_other").unique().sort())
    )
    return {place: (part, np.array(rows)) for place, part, rows in groups.sort("part", descending=True).iter_rows()}


def counting_reference(matched: Genotypes, of_reference: np.ndarray) -> Genotypes:
    """Make the rows marked `of_reference` count all of their site's ALTs, so that the rest are copies of REF."""
    if not matched.multiallelic:
        return matched
    other_alts = _other_alts(matched.variants.with_row_index("place").filter(of_reference), matched)
    if not other_alts:
        return matched
    from bayesgen_kernels.genotypes.encode import dosages_to_calls

    affected = np.zeros(matched.n_variants, bool)
    affected[list(other_alts)] = True

    def read_rows(index: Ints) -> Bytes:
        """Read rows, with each affected one replaced by the sum of the dosages of its site's ALTs."""
        rows = matched.read_rows(index).copy()
        for k in np.flatnonzero(affected[index]):
            part, alts = other_alts[int(index[k])]
            dosages = np.vstack([matched.read_dosages(index[[k]]), matched.multiallelic[part].read_dosages(alts)])
            missing = dosages == MISSING_DOSAGE
            total = np.where(missing, 0, dosages).sum(axis=0)
            # Alleles of one site cannot add up to more than two copies. Markers on a coarse map can share a position.
            if total.max() <= _MAX_COPIES:
                row = np.where(missing[0], MISSING_DOSAGE, np.minimum(total, 2 * DOSAGE_UNIT)).astype(np.uint8)[None]
                calls = None if matched.dosages else dosages_to_calls(row)
                rows[k] = row if calls is None else calls
        return rows

    return replace(matched, read_rows=read_rows)
