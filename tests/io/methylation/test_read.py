import gzip

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.methylation import sections
from bayesgen_cli.io.methylation.read import read_methylation, read_reference
from bayesgen_cli.io.methylation.values import MethylationSettings

NAN = np.nan
VALUES = [[0.1, 0.2, 0.3], [0.4, NAN, 0.6]]
MATRIX = "probe\ta\tb\tc\ncg00000001\t0.1\t0.2\t0.3\ncg00000002\t0.4\tNA\t0.6\n"
DESCRIPTION = (
    '!Series_title\t"A study,\rin two lines"\n!Series_supplementary_file\t"ftp://geo/GSE1_betas.txt.gz"\n\n'
    '!Sample_title\t"7-a"\t"7-b"\t"7-c"\n!Sample_geo_accession\t"GSM1"\t"GSM2"\t"GSM3"\n'
    '!Sample_characteristics_ch1\t"age: 30"\t"time: 10:30"\t"Age: 50"\n'
    '!Sample_characteristics_ch1\t"time: 9:00"\t""\t"time: 8:15\r"\n'
    '!Sample_supplementary_file\t"GSM1_5773467014_R01C01_Grn.idat"\t"GSM2_5773467014_R02C01_Grn.idat"\t"NONE"\n'
    '!series_matrix_table_begin\n"ID_REF"\t"GSM3"\t"GSM1"\t"GSM2"\n'
)
ROWS, END = '"cg00000001"\t0.1\t0.2\t0.3\n"cg00000002"\t0.4\tnull\t0.6\n', "!series_matrix_table_end\n"
SOFT = (
    "^DATABASE = GeoMiame\n^SERIES = GSE1\n^PLATFORM = GPL1\n#ID = probe\n!platform_table_begin\n"
    'ID\tCHR\tMAPINFO\tUCSC_RefGene_Name\ncg00000002\tX\t20\tB;B;C\ncg00000001\t1\t10\t5" A\nrs1\t\t\t\n'
    "!platform_table_end\n"
    "^SAMPLE = GSM1\n!Sample_platform_id = GPL1\n!Sample_characteristics_ch1 = dose: a = 1\n!sample_table_begin\n"
    "ID_REF\tVALUE\tDetection Pval\ncg00000001\t0.1\t0\ncg00000002\t0.4\t0.5\n!sample_table_end\n"
    "^SAMPLE = GSM2\n!Sample_platform_id = GPL1\n#VALUE = beta\n!Sample_table_begin\n"
    "ID_REF\tSignal_A\tVALUE\ncg00000003\t900\t0.9\ncg00000001\t800\t0.2\n!Sample_table_end\n"
)
OTHER_PLATFORM = (
    "^SAMPLE = GSM3\n!Sample_platform_id = GPL2\n!sample_table_begin\nID_REF\tVALUE\n1\t55\n!sample_table_end\n"
)


@pytest.fixture
def save(tmp_path):
    def write(text, name="values.txt"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture(params=[1, 1 << 20], ids=["line by line", "whole"])
def chunked(request, monkeypatch):
    monkeypatch.setattr(sections, "_CHUNK_BYTES", request.param)


@pytest.mark.parametrize(
    "text",
    [
        MATRIX,
        gzip.compress(MATRIX.encode()),
        "\ufeffBetas of 2024\r\n\r\n" + MATRIX.replace("\t", ";").replace(".", ",").replace("\n", "\r\n"),
        '"","a","b","c"\n"cg00000001",0.1,0.2,0.3\n"cg00000002",0.4,NA,0.6\n',
        MATRIX.removeprefix("probe\t"),
        "a,b,probe,c\n0.1,0.2,cg00000001,0.3\n0.4,,cg00000002,0.6\n",
        ",ID_REF,chr,a,b,c\n0,cg00000001,1,0.1,0.2,0.3\n1,cg00000002,1,0.4,-Inf,0.6\n",
        "ID_REF,a,Detection Pval,b,Detection Pval,c,Detection Pval\n"
        "cg00000001,0.1,0,0.2,0,0.3,0.01\ncg00000002,0.4,0,0.5,0.02,0.6,NA\n",
        "TargetID,a.AVG_Beta,b.AVG_Beta,c.AVG_Beta,a.Intensity,b_Detection_P_value,a_Detection_P_value\n"
        "cg00000001,0.1,0.2,0.3,900,0,0\ncg00000002,0.4,0.5,0.6,900,0.3,0\n",
        "ID_REF,a.Signal_A,a.Signal_B,b Methylated signal,b Unmethylated signal,c_unmeth,c_meth\n"
        "cg00000001,800,100,200,700,600,300\ncg00000002,500,400,NA,1,300,600\n",
    ],
)
def test_a_matrix_however_it_is_saved(save, text):
    data = read_methylation(save(text))
    assert data.iids.to_list() == ["a", "b", "c"] and data.probes["probe"].to_list() == ["cg00000001", "cg00000002"]
    np.testing.assert_array_equal(data.to_array(), VALUES)
    assert data.scale == "beta"


@pytest.mark.parametrize("corner", ["", "site"])
def test_sample_ids_may_be_numbers(save, corner):
    data = read_methylation(save(MATRIX.replace("probe\ta\tb\tc", f"{corner}\t007\t8\t9")))
    assert data.iids.to_list() == ["007", "8", "9"]
    np.testing.assert_array_equal(data.to_array(), VALUES)


def test_m_values_are_known_and_converted(save):
    data = read_methylation(save("probe,a,b\np1,-2,0\np2,1,3\n"))
    assert data.scale == "m"
    np.testing.assert_allclose(data.on_scale("beta").to_array(), [[0.2, 0.5], [2 / 3, 8 / 9]])
    np.testing.assert_allclose(data.on_scale("beta").on_scale("m").to_array(), data.to_array())
    assert np.isfinite(read_methylation(save("probe,a,b\np1,0,1\n")).on_scale("m").to_array()).all()


def test_betas_a_little_out_of_range_are_read_only_on_request(save):
    path = save(MATRIX.replace("0.6", "1.02").replace("NA", "0.5"))
    with pytest.raises(InputError, match=r"probe 'cg00000002', sample 'c': 1\.02 is out of range.*--scale beta"):
        read_methylation(path)
    assert read_methylation(path, MethylationSettings("beta")).to_array().max() == 1.02


def test_a_panels_cell_types_keep_their_names(save):
    panel = read_reference(save(MATRIX.replace("a\tb\tc", "islet_alpha\tislet_beta\tbeta")))
    assert panel.cell_types == ("islet_alpha", "islet_beta", "beta") and panel.means.tolist() == VALUES[:1]
    assert panel.dropped.row(0)[:2] == ("reference probe", "cg00000002")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MATRIX.replace("0.6", "high"), "line 3, column 'c': 'high' is not a number"),
        (MATRIX.replace("0.", "1"), "intensities or percentages"),
        (MATRIX.replace("0.6", "-999"), "sample 'c': -999 is out of range"),
        (MATRIX.replace("cg00000002", "cg00000001"), "probe 'cg00000001' is there twice"),
        (MATRIX.replace("\tb", "\ta"), "two columns are called 'a'"),
        (MATRIX.partition("\n")[2], "there is no header"),
        ("id,cg00000001,cg00000002\na,0.1,0.2\n", "Transpose it"),
        ("probe,a,b Detection Pval\np1,0.1,0\n", "'b' has 'b Detection Pval' but no value column"),
        ("probe,a,Detection Pval\np1,0.1,7\n", "is not a detection p-value"),
        ("a,b\n0.1,0.2\n0.3,0.4\n", "holds values, not probe IDs"),
        ("probe,Detection Pval,a\np1,0,0.1\n", "follows no sample"),
        ("probe,a,b\np1,NA,NA\n", "every value is missing"),
        (DESCRIPTION + ROWS, "truncated"),
        (DESCRIPTION + ROWS[:-9], "truncated"),
        (DESCRIPTION + ROWS.replace("0.6", "x") + END, "line 12, column 'GSM2'"),
        (DESCRIPTION + END, r"no table of values\. They are in ftp://geo/GSE1_betas.txt.gz"),
        (SOFT + OTHER_PLATFORM, "'GPL1', 'GPL2'. Choose one with --platform"),
        (SOFT.replace("!sample_table_end\n", ""), "truncated"),
        (SOFT.replace("GSM2", "GSM1"), "'GSM1' is there twice"),
    ],
)
def test_a_fault_is_named(save, chunked, text, message):
    with pytest.raises(InputError, match=message):
        read_methylation(save(text))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_series_matrix_keys_each_characteristic_by_its_tag(save, chunked, ending):
    data = read_methylation(save(gzip.compress((DESCRIPTION + ROWS + END).replace("\n", ending).encode())))
    assert data.iids.to_list() == ["GSM3", "GSM1", "GSM2"]
    assert data.phenotypes.select("Age", "time").rows() == [("50", "8:15"), ("30", "9:00"), (None, "10:30")]
    np.testing.assert_array_equal(data.to_array(), VALUES)


def test_soft_tables_are_joined_by_probe(save, chunked):
    data = read_methylation(save(SOFT + OTHER_PLATFORM), MethylationSettings(platform="gpl1"))
    np.testing.assert_array_equal(data.to_array(), [[0.1, 0.2], [NAN, NAN], [NAN, 0.9]])
    assert data.probes.rows() == [
        ("cg00000001", "1", 10, "5 A"),
        ("cg00000002", "X", 20, "B;C"),
        ("cg00000003", *[None] * 3),
    ]
    assert data.phenotypes["dose"].to_list() == ["a = 1", None] and data.dropped["id"].to_list() == ["GSM3"]


@pytest.mark.parametrize("columns", ["GSM2\tGSM1\tx", "X7.b\tX7.a\tx", "5773467014_R02C01\t5773467014_R01C01\tx"])
def test_a_supplementary_matrix_is_matched_to_its_series(save, columns):
    series = save(DESCRIPTION + END, "series.txt")
    data = read_methylation(save(MATRIX.replace("a\tb\tc", columns)), series=series)
    assert data.phenotypes.select("geo_accession", "time").rows() == [("GSM2", "10:30"), ("GSM1", "9:00"), (None, None)]
    assert data.dropped["id"].to_list() == ["GSM3"]
    with pytest.raises(InputError, match="no field names the columns"):
        read_methylation(save(MATRIX), series=series)


@pytest.mark.parametrize(
    "text",
    [
        SOFT,
        "#ID = probe\nID\tCHR\tMAPINFO\tSymbol\ncg00000002\tX\t20\tB;C\n",
        "Illumina, Inc.,,,\n[Heading],,,,\nLoci Count ,2,,,\n[Assay],,,,\nIlmnID,Name,CHR,MAPINFO,UCSC_RefGene_Name\n"
        "cg00000002_TC21,cg00000002,X,20,B;C;B\n[Controls],,\n21630339,STAINING,-99\n",
    ],
)
def test_an_annotation_is_joined_by_probe(save, text):
    values = save(MATRIX.replace("cg00000002", "cg00000002_BC11"))
    assert read_methylation(values, annotation=save(text, "a")).probes.row(1) == ("cg00000002_BC11", "X", 20, "B;C")
    with pytest.raises(InputError, match="no probe is shared"):
        read_methylation(save(MATRIX.replace("cg", "p")), annotation=save(text, "a"))


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("GSE41169_series_matrix.txt", (37, 5), 99.746045),
        ("GSE158089_series_matrix.txt", (6, 14), 56.537567),
        ("GSE111165_processed.csv.gz", (200, 101), 12734.573508),
    ],
)
def test_real_geo_files(shared, name, shape, total):
    values = read_methylation(shared / "geo-formats" / name, MethylationSettings(detection_p=1)).to_array()
    assert values.shape == shape and values.sum() == pytest.approx(total, abs=1e-6)


def test_the_oddities_of_real_geo_files(shared):
    folder = shared / "geo-formats"
    ragged = read_methylation(folder / "GSE41169_series_matrix.txt").phenotypes["cancer type (icd-10)"]
    assert ragged.to_list() == [None, None, "C50", None, "C50"]
    signals = read_methylation(folder / "GSE72120_signals.txt.gz").to_array()
    assert signals[0, 0] == 5432 / (5432 + 928 + 100) and np.isnan(signals).sum() == 11
    assert read_methylation(folder / "soft_ex_family.txt").to_array().shape == (20, 3)
    for name, message in (("GSE285754", "intensities"), ("GSE201926", "GSE201926_RAW.tar")):
        with pytest.raises(InputError, match=message):
            read_methylation(folder / f"{name}_series_matrix.txt.gz")
