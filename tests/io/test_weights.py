import math

import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.weights import GENOTYPE_WEIGHTS
from bayesgen_cli.io.weights import read_weights


@pytest.fixture
def read(tmp_path):
    def read(*lines, **columns):
        (path := tmp_path / "w.txt").write_text("\n".join(lines) + "\n")
        return read_weights(path, columns)

    return read


@pytest.mark.parametrize(
    ("lines", "columns"),
    [
        (["variant chrom pos effect_allele other_allele freq beta sd pip", "rs1 1 5 A G 0.2 0.5 0.1 1"], {}),
        (["SNP,A1,BETA", "rs1,A,0.5"], {}),
        (["ID;Allele;Weight", "rs1;A;0,5"], {}),
        (["rs1 A 0.5"], {}),
        (["SNP A1 OR", f"rs1 A {math.exp(0.5)}"], {}),
        (["Id Name A1 A2 A1Effect", "1 rs1 A G 0.5"], {}),
        (["1 rs1 5 A G 0.5"], {"variant": "2", "effect_allele": "4", "weight": "6"}),
        (["SNP Allele1 Allele2 BETA", "rs1 G A 0.5"], {"effect_allele": "allele2"}),
        (["SNP A1 beta mine", "rs1 A 9 0.5"], {"weight": "mine"}),
    ],
)
def test_plain_tables(read, lines, columns):
    (row,) = read(*lines, **columns).table.select("variant", "effect_allele", *GENOTYPE_WEIGHTS).rows()
    assert row == ("rs1", "A", 0, pytest.approx(0.5), pytest.approx(1))


def test_choosing_the_other_allele_sets_aside_what_describes_the_usual_one(read):
    table = read("SNP A1 A2 freq beta", "rs1 A G 0.1 1", effect_allele="A2").table
    assert table.select("effect_allele", "other_allele", "freq").rows() == [("G", None, None)]


def test_the_old_catalog_header(read):
    weights = read(
        "### PGS CATALOG SCORING FILE",
        "# PGS ID = PGS0",
        "# Original Genome Build = GRCh37",
        "rsID\tchr_name\teffect_allele\treference_allele\teffect_weight\tOR",
        "rs1\t11\tT\tC\t0.25\t1.28",
    )
    assert (weights.human, weights.build) == (True, "GRCh37")
    assert weights.table.select("chrom", "other_allele", "weight_1").rows() == [("11", "C", 0.25)]


def test_harmonised_positions_are_never_mixed_with_the_authors(read):
    weights = read(
        "#pgs_id=PGS0",
        "#genome_build=GRCh37",
        "#HmPOS_build=GRCh38",
        "rsID,chr_name,chr_position,effect_allele,effect_weight,hm_rsID,hm_chr,hm_pos,hm_inferOtherAllele",
        "rs1,1,5,A,1,rs11,1,105,G",
        "rs2,1,6,A,1,,,,C/T",
    )
    assert weights.build == "GRCh38"
    assert weights.table.select("variant", "pos", "other_allele").rows() == [("rs11", 105, "G"), ("rs2", None, None)]


def test_weights_that_are_not_additive(read):
    table = read(
        "rsID,effect_allele,effect_weight,is_dominant,is_recessive,is_haplotype,"
        "dosage_0_weight,dosage_1_weight,dosage_2_weight",
        "rs1,A,3,True,False,,,,",
        "rs2,A,3,FALSE,TRUE,,,,",
        "rs3,A,,,,,1,5,2",
        "rs4,A,3,,,True,,,",
        "rs5,A,NA,,,,,,",
    ).table
    assert table.select(GENOTYPE_WEIGHTS).rows()[:3] == [(0, 3, 3), (0, 0, 3), (1, 5, 2)]
    assert table["unusable"].to_list() == [None, None, None, "a haplotype or an interaction", "no weight"]


def test_a_catalog_file_that_is_cut_short(read):
    with pytest.raises(InputError, match="promises 2 variants, and there are 1"):
        read("#pgs_id=PGS0", "#variants_number=2", "rsID effect_allele effect_weight", "rs1 A 1")


@pytest.mark.parametrize(
    ("weight_type", "values", "logged"),
    [
        ("OR", [1.9, 0.9], True),
        ("Hazard ratio (HR)", [1.1, 1.2], True),
        ("OR", [0.1, 0.2], False),
        ("OR", [1.1, -0.2], False),
        ("log(OR)", [1.1, 1.2], False),
        ("NR", [1] * 20, False),
    ],
)
def test_weights_that_are_declared_to_be_ratios_are_logged(read, weight_type, values, logged):
    rows = [f"rs{j} A {value}" for j, value in enumerate(values)]
    table = read(f"#weight_type={weight_type}", "rsID effect_allele effect_weight", *rows).table
    assert table["weight_1"].to_list() == pytest.approx(list(map(math.log, values)) if logged else values)


@pytest.mark.parametrize(("header", "column"), [(["SNP A1 weight"], "weight"), ([], "column3")])
def test_weights_that_only_look_like_ratios_are_asked_about(read, header, column):
    lines = [*header, *(f"rs{j} A {0.9 + j / 50}" for j in range(12))]
    with pytest.raises(InputError, match=f"--column odds_ratio={column}"):
        read(*lines)
    assert read(*lines, odds_ratio=column).table["weight_1"][0] == pytest.approx(math.log(0.9))
    assert read(*lines, weight=column).table["weight_1"][0] == 0.9


@pytest.mark.parametrize(
    ("second", "message"),
    [("#pgs_id=PGS2\nSNP A1 beta\nrs2 A 1", "different scores"), ("SNP A1 beta\nrs1 A 2", "weights to 'rs1'")],
)
def test_two_scores_are_not_added_up(tmp_path, second, message):
    (tmp_path / "a").write_text("#pgs_id=PGS1\nSNP A1 beta\nrs1 A 1\n")
    (tmp_path / "b").write_text(second)
    with pytest.raises(InputError, match=message):
        read_weights([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["SNP Allele1 Allele2 BETA", "rs1 A G 1"], "--column effect_allele="),
        (["ID REF ALT BETA", "rs1 A G 1"], "--column effect_allele="),
        (["SNP A1 P", "rs1 A 1"], "--column weight="),
        (["SNP A1 beta weight", "rs1 A 1 2"], "any of 'beta', 'weight'"),
        (["rs1 A G 0.5"], "with no header.*--column variant="),
        (["SNP A1 beta", "rs1 A big"], "line 2, column 'beta': 'big' is not a number"),
        (["SNP A1 OR", "rs1 A -0.2"], "not an odds ratio"),
    ],
)
def test_unclear_tables_stop(read, lines, message):
    with pytest.raises(InputError, match=f"w.txt.*{message}"):
        read(*lines)


def test_an_unknown_role(read):
    with pytest.raises(SettingError, match="'size' is not one of"):
        read("rs1 A 1", size="3")
