from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.data.filters import Filters, filter_genotypes
from tests.support import make_genotypes, random_counts


@pytest.fixture
def genotypes(rng):
    plain = make_genotypes(random_counts(rng, 5, 6))
    return replace(
        plain, variants=plain.variants.with_columns(chrom=pl.Series(["chr1", "chr1", "chr1", "2A", "X", "HLA:1"]))
    )


def test_chromosome_keys():
    labels = pl.DataFrame({"chrom": ["chr1", "Chr01", "1", "10", "chrM", "MT", "2a", "0", "23", "X"]})
    assert labels.select(chromosome_key("chrom"))[:, 0].to_list() == [
        "1",
        "1",
        "1",
        "10",
        "MT",
        "MT",
        "2A",
        "0",
        "23",
        "X",
    ]


@pytest.mark.parametrize(
    ("filters", "samples", "variants"),
    [
        (Filters(), "01234", "012345"),
        (Filters(keep=["s3", "s1", "s2"], remove=["s2", "s4"]), "13", "012345"),
        (Filters(extract=["v4", "v0", "v2", "other"], exclude=["v2"]), "01234", "04"),
        (Filters(regions=["1:200-1,000", "chr2a"]), "01234", "123"),
        (Filters(regions=["1:100", "HLA:1"]), "01234", "05"),
        (Filters(exclude_chr=["chrX", "1"]), "01234", "35"),
    ],
)
def test_lists_and_places(genotypes, filters, samples, variants):
    left = filter_genotypes(genotypes, filters)
    samples, variants = list(map(int, samples)), list(map(int, variants))
    np.testing.assert_array_equal(left.to_array(), genotypes.to_array()[np.ix_(samples, variants)])
    lost = [f"s{i}" for i in range(5) if i not in samples] + [f"v{j}" for j in range(6) if j not in variants]
    assert sorted(left.dropped["id"]) == lost


@pytest.mark.parametrize("dosages", [False, True])
def test_shares_are_among_what_is_left_and_a_tie_passes(rng, dosages):
    counts = random_counts(rng, 50, 40, missing=0.1)
    filters = Filters(max_sample_missing=0.15, max_variant_missing=0.1, maf=0.25)
    left = filter_genotypes(make_genotypes(counts, dosages), filters, threads=2)
    counts = counts[np.isnan(counts).sum(axis=1) <= 6]
    counts = counts[:, 10 * np.isnan(counts).sum(axis=0) <= len(counts)]
    np.testing.assert_array_equal(left.to_array(), counts[:, abs(np.nanmean(counts, axis=0) - 1) <= 0.5])
    assert left.dropped["reason"].n_unique() == 3
    tie = make_genotypes(np.c_[[2] * 9 + [1]].astype(float), dosages)
    assert filter_genotypes(tie, Filters(maf=0.05)).n_variants == 1


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"keep": ["nobody"]}, "no sample ID is shared"),
        ({"keep": ["s1"], "remove": ["s1"]}, "no sample is left"),
        ({"extract": ["rs1"]}, "no variant is left.*The list has 'rs1'; the genotypes have 'v0'"),
        ({"exclude": ["rs1", "1:100:A:G"]}, "--exclude: no ID matches, and they are of another kind"),
        ({"regions": ["1", "22"]}, "no chromosome matches --region 22. The chromosomes are 'chr1'"),
        ({"keep": ["s0"], "maf": 0.1}, "no variant is left.*--maf"),
    ],
)
def test_nothing_left_stops(genotypes, filters, message):
    with pytest.raises(InputError, match=message):
        filter_genotypes(genotypes, Filters(**filters))


@pytest.mark.parametrize("filters", [{"regions": ["1:9-5"]}, {"regions": ["1:a"]}, {"maf": np.nan}, {"keep": "s1"}])
def test_a_bad_setting_stops(genotypes, filters):
    with pytest.raises(SettingError):
        filter_genotypes(genotypes, Filters(**filters))
