"""Each program's header, on one association: allele A raises the trait by 0.2, with a standard error of 0.1."""

import math

import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.sumstats import SumStatsSettings, read_sumstats, read_traits

OR, P, LP = math.exp(0.2), 0.04550026390, 1.341986084
HTP = "Name Chr Pos Ref Alt Trait Model Effect LCI_Effect UCI_Effect Pval AAF Num_Cases Num_Controls Info"
VCF = "##fileformat=VCFv4.2\n{}#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"


def read(tmp_path, text, name="study.txt", **settings):
    (tmp_path / name).write_text(text + "\n")
    return read_sumstats(tmp_path / name, SumStatsSettings(**{"need_n": False, "keep_p": True} | settings))


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("CHR SNP BP A1 F_A F_U A2 CHISQ P OR SE", f"1 rs1 5 A 0.4 0.3 G 4 {P} {OR} 0.1", {"freq": 0.3}),
        (
            "CHR SNP BP A1 TEST NMISS OR STAT P",
            f"1 rs1 5 A ADD 90 {OR} 2 {P}\n1 rs1 5 A SEX 90 3 9 0",
            {"n": 90, "other_allele": None},
        ),
        ("#CHROM POS ID REF ALT A1 TEST OBS_CT BETA SE T_STAT P", f"1 5 rs1 A G A ADD 90 0.2 0.1 2 {P}", {"n": 90}),
        ("#CHROM POS ID REF ALT A1 A1_FREQ OBS_CT OR LOG(OR)_SE", f"1 5 rs1 G A A 0.3 90 {OR} 0.1", {"freq": 0.3}),
        ("CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N BETA SE LOG10P", f"1 5 rs1 G A 0.3 90 0.2 0.1 {LP}", {"pos": 5}),
        ("SNP CHR BP GENPOS ALLELE1 ALLELE0 A1FREQ INFO BETA SE", "rs1 1 5 0.7 A G 0.3 1 0.2 0.1", {"pos": 5}),
        ("chr rs ps n_miss allele1 allele0 af beta se", "1 rs1 5 7 A G 0.3 0.2 0.1", {"n": None, "freq": 0.3}),
        ("MarkerID Allele1 Allele2 AF_Allele2 BETA SE Tstat N_case N_ctrl", "rs1 G A 0.3 0.2 0.1 20 10 80", {"n": 90}),
        ("MarkerName Allele1 Allele2 Freq1 Effect StdErr", "chr1:5:G:A a g 0.3 0.2 0.1", {"chrom": "1", "pos": 5}),
        ("MarkerName Allele1 Allele2 Weight Zscore", "rs1 a g 90 2", {"n": 90, "beta": None, "se": None}),
        ("#chrom pos ref alt rsids beta sebeta af_alt", "1 5 G A rs1,rs9 0.2 0.1 0.3", {"variant": "rs1", "freq": 0.3}),
        ("SNP A1 A2 FRQ_A_10 FRQ_U_80 OR P", f"rs1 A G 0.4 0.3 {OR} {P}", {"n": 90, "freq": 0.3}),
        ("SNP A1 A2 MAF b se N NEFFDIV2", "rs1 A G 0.3 0.2 0.1 500 45", {"n": 90, "freq": None, "maf": 0.3}),
        (
            "rsid chromosome base_pair_location effect_allele other_allele hazard_ratio standard_error",
            f"#NA 25 5 A G {OR} 0.1",
            {"chrom": "MT", "variant": None},
        ),
        ("rsid effect_allele other_allele beta odds_ratio standard_error", f"rs1 A G NA {OR} 0.1", {}),
        (
            "hm_rsid hm_effect_allele hm_other_allele hm_beta effect_allele other_allele beta standard_error eaf",
            "rs1 A G 0.2 G A -0.2 0.1 0.7",
            {"freq": None},
        ),
        (
            "variant minor_allele minor_AF n_complete_samples AC ytx beta se tstat",
            "1:5:G:A G 0.3 90 126 1.5 0.2 0.1 2",
            {"chrom": "1", "pos": 5, "freq": 0.7, "n": 90},
        ),
        (
            "gene_id variant_id maf pval_nominal slope slope_se",
            f"g1 chr1_5_G_A_b38 0.3 {P} 0.2 0.1",
            {"chrom": "1", "pos": 5, "freq": None, "maf": 0.3},
        ),
        ("chr pos ref alt af_EUR beta_EUR se_EUR pval_EUR", f"1 5 G A 0.3 0.2 0.1 {P}", {"neg_log10_p": LP}),
        ("chr pos ref alt beta_EUR se_EUR pval_EUR", f"1 5 G A 0.2 0.1 {math.log(P)}", {"neg_log10_p": LP}),
        ("chr pos ref alt beta_AFR se_AFR neglog10_pval_AFR", f"1 5 G A 0.2 0.1 {LP}", {"neg_log10_p": LP}),
        (
            "molecular_trait_id chromosome position ref alt variant maf beta se ac an r2 rsid",
            "g1 1 5 G A chr1_5_G_A 0.3 0.2 0.1 126 180 0.95 NA",
            {"variant": "chr1_5_G_A", "freq": 0.7, "n": 90, "info": 0.95},
        ),
        (
            "Pvalue SNP SNPChr SNPPos AssessedAllele OtherAllele Zscore Gene GeneChr GenePos NrSamples",
            f"{P} rs1 1 5 A G 2 g1 2 77 90",
            {"chrom": "1", "pos": 5, "n": 90, "beta": None, "se": None},
        ),
        (
            "#CHR POS REF ALT rsid all_meta_AF inv_var_meta_beta inv_var_meta_sebeta inv_var_het_p N_case N_ctrl",
            "1 5 G A rs1 0.3 0.2 0.1 0.9 10 80",
            {"freq": 0.3, "n": 90, "n_cases": 10},
        ),
        ("SNP A1 A2 Z N FRQ mtag_beta mtag_se mtag_z", "rs1 A G 0.7 90 0.5 0.2 0.1 2", {"n": 200}),
        ("SNP CHR BP A1 A2 FRQ BETA SE LP P", f"rs1 1 5 G A 0.3 0.2 0.1 {LP} {P}", {"freq": 0.3}),
        ("SNP CHR BP A1 A2 FRQ BETA SE LP", f"rs1 1 5 A G 0.3 0.2 0.1 {LP}", {"freq": 0.3}),
        ("CHR BP SNP A1 A2 N P P(R) OR OR(R) Q I", f"1 5 rs1 A G 3 {P} 0.5 {OR} 1.1 0.5 0", {"n": None}),
        ("MarkerName Allele1 Allele2 Weight Zscore N", "rs1 a g 120 2 90", {"n": 90, "beta": None, "se": None}),
        (HTP, f"rs1 1 5 G A y ADD-WGR-FIRTH {OR} 1 2 {P} 0.3 10 80 REGENIE_BETA=0.2;REGENIE_SE=0.1", {"n_cases": 10}),
        (HTP, f"rs1 1 5 G A y ADD-WGR-SPA 7 1 9 {P} 0.3 10 80 REGENIE_BETA=0.2;REGENIE_SE=0.1;SE=3", {"n": 90}),
        (HTP, f"rs1 1 5 G A y ADD-WGR-LR 0.2 0.0040036 0.3959964 {P} 0.3 90 NA INFO=0.8", {"n": 90, "info": 0.8}),
    ],
)
def test_a_header_is_known(tmp_path, header, row, expected):
    (found,) = read(tmp_path, f"{header}\n{row}").table.to_dicts()
    expected = {"effect_allele": "A", "other_allele": "G", "beta": 0.2, "se": 0.1, "z": 2} | expected
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(("pair", "frequency"), [("Allele1 Allele2", "Freq1"), ("ALT REF", "ALT_FREQ")])
def test_an_ambiguous_effect_allele_is_asked_for_and_the_frequency_follows_it(tmp_path, pair, frequency):
    text = f"SNP {pair} {frequency} beta se\nrs1 A G 0.3 0.2 0.1"
    with pytest.raises(InputError, match="--column effect_allele="):
        read(tmp_path, text)
    for name, expected in zip(pair.split(), [("A", "G", 0.3), ("G", "A", 0.7)], strict=True):
        table = read(tmp_path, text, columns={"effect_allele": name}).table
        assert table.select("effect_allele", "other_allele", "freq").row(0) == expected


def test_gwas_vcf_with_two_traits_and_a_format_that_changes(tmp_path):
    preamble = "##contig=<ID=1,assembly=GRCh38>\n##SAMPLE=<ID=b,TotalControls=80.0,TotalCases=20.0>\n"
    rows = ["a b", "1 5 rs1 G A . PASS . ES:SE:SS 1:1:50 0.2:0.1", "1 6 rs2 G A . PASS . LP:SE:ES 1:1:1 .:0.1:-0.3"]
    rows += ["1 7 rs3 G A,C . PASS . ES:SE 1,2:1,2 1,2:1,2", "1 8 rs4 G A . PASS . ES:SE 1:1 ."]
    text = VCF.format(preamble) + "\n".join(rows).replace(" ", "\t")
    with pytest.raises(InputError, match="--study one of 'a', 'b'"):
        read(tmp_path, text)
    stats = read(tmp_path, text, study="b")
    assert stats.table.select("effect_allele", "beta", "n").rows() == [("A", 0.2, 100), ("A", -0.3, 100)]
    assert (stats.name, stats.build, stats.case_share) == ("b", "GRCh38", 0.2)
    assert stats.dropped["id"].to_list() == ["rs3", "rs4"]


def test_gwas_vcf_version_1_1(tmp_path):
    preamble = '##trait=<ID=t,Type="binary",TotalSamples=100,TotalCases=20>\n'
    rows = ["t", "1 5 . G A . PASS RSID=rs1 NS:NC:ES:SE 90:18:0.2:0.1", "1 6 . G A . LowQual RSID=rs2 ES:SE 1:1"]
    stats = read(tmp_path, VCF.format(preamble) + "\n".join(rows).replace(" ", "\t"))
    assert stats.table.select("variant", "n", "n_cases").rows() == [("rs1", 90, 18)]
    assert stats.dropped["id"].to_list() == ["rs2"]
    stats = read(tmp_path, VCF.format(preamble) + "t\n1 5 . G A . . . ES:SE 0.2:0.1".replace(" ", "\t"))
    assert (stats.table["n"].item(), stats.case_share) == (100, 0.2)


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("GENPOS ID ALLELE0 ALLELE1 BETA SE LOG10P EXTRA", f"5 rs1 G A .2 .1 {LP} NA", "6 rs2 G A 9 1 NA TEST_FAIL"),
        ("ID REF ALT A1 OBS_CT BETA SE ERRCODE", "rs1 G A A 90 0.2 0.1 .", "rs2 G A A 90 9 1 UNFINISHED"),
        ("SNPID Allele1 Allele2 AF_Allele2 BETA SE Is.SPA.converge", "rs1 G A .3 .2 .1 1", "rs2 G A .3 9 1 0"),
    ],
)
def test_a_row_that_its_program_marked_as_failed_is_dropped(tmp_path, header, good, bad):
    stats = read(tmp_path, f"{header}\n{good}\n{bad}")
    assert (stats.table["variant"].to_list(), stats.dropped["id"].to_list()) == (["rs1"], ["rs2"])


def test_the_neale_labs_minor_allele_is_not_taken_for_the_effect_allele(tmp_path):
    text = "variant minor_allele low_confidence_variant n_complete_samples AC beta se tstat\n"
    text += "1:5:G:A G false 90 126 0.2 0.1 2\n1:6:G:A A true 90 1 200 90 2.2"
    assert read(tmp_path, text).dropped.select("id", "reason").rows() == [("1:6:G:A", "flagged as of low confidence")]
    with pytest.raises(SettingError, match="ID's last allele"):
        read(tmp_path, text, columns={"effect_allele": "minor_allele"})


def test_one_of_pan_ukbs_populations_is_chosen(tmp_path):
    text = "chr pos ref alt af_AFR af_EUR beta_AFR beta_EUR se_AFR se_EUR\n1 5 G A 0.1 0.3 -1 0.2 2 0.1"
    with pytest.raises(InputError, match="--study one of 'AFR', 'EUR'"):
        read(tmp_path, text)
    assert read(tmp_path, text, study="EUR").table.select("freq", "beta", "se").row(0) == (0.3, 0.2, 0.1)


@pytest.mark.parametrize("column", ["trait", "gene_id", "phenotype"])
def test_the_genes_of_a_long_table_are_never_mixed(tmp_path, column):
    rows = [f"{gene} rs{j} A G {beta + j} 1" for j in range(3) for gene, beta in (("g1", -1), ("g2", -7))]
    text = "\n".join([f"{column} SNP A1 A2 beta se", *rows])
    with pytest.raises(InputError, match="--study one of 'g1', 'g2'"):
        read(tmp_path, text)
    assert read(tmp_path, text, study="g2").table["z"].to_list() == [-7, -6, -5]
    studies = read_traits(tmp_path / "study.txt", SumStatsSettings(need_n=False))
    assert {study.name: study.table["z"].to_list() for study in studies} == {"g1": [-1, 0, 1], "g2": [-7, -6, -5]}


def test_a_column_of_nearest_genes_is_only_an_annotation(tmp_path):
    text = "gene SNP A1 A2 beta se\ng1 rs1 A G 1 1\ng2 rs1 A G 1 1\ng2 rs2 A G -1 1"
    assert read(tmp_path, text).table["variant"].to_list() == ["rs1", "rs2"]


def test_traits_in_a_column_of_an_unknown_name_stop_the_run(tmp_path):
    rows = [f"{tissue} rs{j} A G {j - shift} 1" for j in range(20) for tissue, shift in (("liver", 5), ("skin", 9))]
    text = "\n".join(["tissue SNP A1 A2 beta se", *rows])
    with pytest.raises(InputError, match="--column trait=NAME"):
        read(tmp_path, text)
    assert read(tmp_path, text, columns={"trait": "tissue"}, study="skin").table["z"][0] == -9


def test_gwas_ssf_metadata(tmp_path):
    text = "chromosome base_pair_location effect_allele other_allele z-score standard_error\n23 5 A G 2 #NA"
    (metadata := tmp_path / "study.txt-meta.yaml").write_text(
        "genome_assembly: GRCh37\ncoordinate_system: 0-based\nsamples:\n"
        "- {sample_size: 60, case_count: 10, control_count: 50}\n- {sample_size: 40, case_count: 15, control_count: 25}"
    )
    stats = read(tmp_path, text)
    assert stats.table.select("chrom", "pos", "z", "n").row(0) == ("X", 6, 2, 100)
    assert (stats.build, stats.case_share, stats.sources[1]) == ("GRCh37", 0.25, metadata)
    metadata.write_text("samples: [")
    with pytest.raises(InputError, match="not GWAS-SSF metadata"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "rows", "effect", "other", "z", "n"),
    [
        ("gwas-ssf.h.tsv.gz", 300, "G", "A", 0.0337379 / 0.00989031, 16378),
        ("gwas-ssf-spec.tsv", 5, "A", "G", -0.016619 / 0.00806496, None),
        ("gwas-catalog-old.h.tsv.gz", 299, "A", "G", -0.06619 / 0.04952, None),
        ("gwas-vcf-bmi.vcf.gz", 92, "C", "G", -0.0067 / 0.0145, 109823),
        # Two of its 101 IDs are second names of a variant.
        ("gwas-vcf-als.vcf", 99, "A", "G", 0.0312 / 0.0393, 80610),
        ("plink1.assoc", 249, "C", "G", math.log(0.5446) / 0.2563, None),
        ("plink1.assoc.linear", 249, "C", None, 6.076, 1814),
        ("plink1.assoc.logistic", 249, "C", None, -2.37, 1814),
        ("plink2.glm.linear", 249, "C", "G", 6.07627, 1814),
        ("plink2.glm.logistic.hybrid", 249, "C", "G", -2.36976, 1814),
        ("gemma.assoc.txt", 249, "G", "C", -0.5492847 / 0.2196459, None),
        ("bolt.stats", 249, "G", "C", -0.4704 / 0.185968, None),
        ("regenie-firth.regenie", 300, "1", "2", 0.113736**0.5, 494),
        ("saige-1.txt", 32, "C", "A", -0.0665671 / 0.792437, 1000),
        ("saige-0.txt", 10, "C", "A", -0.03888305 / 0.805205, 1000),
        ("metal-stderr.tbl", 300, "T", "C", 0.0122 / 0.014, None),
        ("metal-samplesize.tbl", 300, "T", "C", 1.121, 6806),
        ("metal-edited.txt", 300, "A", "G", 0.0201 / 0.0396, None),
        ("pgc.daner", 300, "A", "G", math.log(0.9548) / 0.5702, 19210),
        ("consortium.txt", 300, "A", "G", -0.0341 / 0.0167, None),
        ("height.fastGWA", 300, "A", "G", -0.806, 450331),
        ("height.ma", 300, "A", "G", -0.806, 450331),
        ("height.sumstats.gz", 300, "A", "G", -0.806, 450331),
    ],
)
def test_real_files(shared, name, rows, effect, other, z, n):
    table = read_sumstats(shared / "sumstats-formats" / name, SumStatsSettings(need_n=False)).table
    assert table.height == rows
    first = table.select("effect_allele", "other_allele", "z", "n").row(0)
    assert first == (effect, other, pytest.approx(z, abs=1e-3), n)


@pytest.mark.parametrize(
    ("name", "rows", "effect", "other", "z", "n", "build"),
    [
        ("neale-bmi.tsv", 9, "T", "C", 0.81799, 359983, "GRCh37"),
        ("neale-diabetes.tsv", 9, "T", "C", -0.230636, 360192, "GRCh37"),
        ("pan-ukb.tsv", 6, "G", "T", -1.334 / 9.999, None, "GRCh37"),
        ("gtex-v8.allpairs.txt", 3, "A", "G", 0.0587242 / 0.172837, None, "GRCh38"),
        ("eqtlgen.txt", 2, "A", "G", -150.1966, 30606, "GRCh37"),
        ("mtag_trait_1.txt", 200, "A", "C", -0.333103, 54078, None),
        ("mungesumstats.tsv", 200, "A", "C", 0.0389 / 0.0175, 74046, None),
        ("finngen-r9.tsv", 10, "A", "G", -0.379548 / 1.78372, None, "GRCh38"),
    ],
)
def test_real_files_of_biobanks_and_eqtl_studies(shared, name, rows, effect, other, z, n, build):
    settings = SumStatsSettings(need_n=False, keep_low_confidence=True)
    stats = read_sumstats(shared / "sumstats-more-formats" / name, settings)
    first = stats.table.select("effect_allele", "other_allele", "z", "n").row(0)
    assert (stats.table.height, *first, stats.build) == (rows, effect, other, pytest.approx(z, abs=1e-4), n, build)


def test_the_real_eqtl_catalogue_has_a_study_for_each_gene(shared):
    path = shared / "sumstats-more-formats" / "eqtl-catalogue.tsv"
    raw = pl.read_csv(path, separator="\t", null_values="NA").unique(["gene_id", "variant"], maintain_order=True)
    studies = read_traits(path)
    assert [study.name for study in studies] == raw["gene_id"].unique(maintain_order=True).to_list()
    for study in studies:
        expected = raw.filter(gene_id=study.name).select("alt", "beta", pl.col("an") / 2)
        assert study.table.select("effect_allele", "beta", "n").rows() == expected.rows()


@pytest.mark.parametrize(("old", "new"), [("linear", "linear"), ("logistic", "logistic.hybrid")])
def test_the_two_plinks_agree(shared, old, new):
    one, two = (
        read_sumstats(shared / "sumstats-formats" / name).table for name in (f"plink1.assoc.{old}", f"plink2.glm.{new}")
    )
    same = pl.when(one["effect_allele"] == two["effect_allele"]).then(1).otherwise(-1)
    assert two.select(pl.col("z") * same)["z"].to_numpy() == pytest.approx(one["z"].to_numpy(), rel=2e-3, abs=2e-3)
