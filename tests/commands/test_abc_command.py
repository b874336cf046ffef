import gzip
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import Alignment
from bayesgen_cli.data.loci import loci_of
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.io.abc.vcf import read_vcf_loci
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.program import Program
from tests.support import read_tsv

QUICK = ("--method", "rejection", "--simulations", 6000, "--draws", 200)
PROGRAM = """import os, random, sys
random.seed(os.environ["BAYESGEN_SEED"])
print("other,x")
for line in sys.stdin:
    print(7, random.gauss(float(line), 1), sep=",")
"""
VCF = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n" + "".join(
    f"1 {k} . {alleles} . . . GT {calls}\n"
    for k, (alleles, calls) in enumerate(
        [("A G", "0|1 0|0"), ("T C", "0|0 1|1"), ("A C,T", "0|1 2|2"), ("A AT", "0|1 0|0"), ("G A", "0|1 .|.")], 1
    )
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "x.tsv").write_text("x\n1\n")
    return tmp_path


@pytest.fixture
def fit(bayesgen, folder):
    def run(body, *more, status=0, arguments="mu, rng", simulator='python = "m.py:f"', decorator=""):
        (folder / "m.py").write_text(
            f"import os, time, numba, numpy as np\n{decorator}\ndef f({arguments}):\n    {body}\n"
        )
        (folder / "m.toml").write_text(f'[priors]\nmu = "normal(0, 1)"\n[simulator]\n{simulator}\n')
        return bayesgen("abc", "--model", "m.toml", "--observed", "x.tsv", *more, status=status)

    return run


def assert_normal_posterior(outcome):
    assert read_tsv(outcome.stdout).row(0)[1:3] == pytest.approx((0.5, 0.5**0.5), abs=0.22)


@pytest.mark.parametrize(
    ("body", "how"),
    [
        ("print('chatter'); return {'X': rng.normal(mu)}", {}),
        ("return np.random.normal(mu)", {"arguments": "*, mu"}),
        ("return np.random.normal(mu, 1.0)", {"arguments": "mu", "decorator": "@numba.njit"}),
        ("return OWN.normal(mu)", {"arguments": "mu", "decorator": "OWN = np.random.default_rng(5)"}),
        ("return np.random.normal(mu)", {}),
        ("ROW[0] = rng.normal(mu); return {'x': ROW}", {"decorator": "ROW = np.zeros(1)"}),
        ("return 0, rng.normal(mu)", {"simulator": 'python = "m.py:f"\nsummaries = ["other", "x"]'}),
        ("pass", {"simulator": f"program = {json.dumps([sys.executable, '-S', '-c', PROGRAM])}"}),
    ],
)
def test_each_kind_of_simulator_is_right_on_any_threads(fit, body, how):
    one, three = (fit(body, *QUICK, "--threads", threads, **how) for threads in (1, 3))
    assert_normal_posterior(one)
    assert one.stdout == three.stdout


@pytest.mark.parametrize(
    ("body", "more", "status", "message"),
    [
        ("return np.nan if mu > 2 else rng.normal(mu)", (), 3, "gave no finite x"),
        ("return rng.normal(mu) / 1 + 0 / (mu < 2)", (), 3, "raised ZeroDivisionError"),
        ("return np.nan if mu > 2 else rng.normal(mu)", ("--allow-failures",), 0, "simulations failed"),
        ("raise KeyError('k')", (), 1, "raised KeyError"),
        ("time.sleep(1e4)", ("--timeout", 0.05), 1, "gave no answer in 0.05 s at mu="),
        ("os._exit(1)", (), 1, "crashed at mu="),
        ("np.random.seed(1); return np.random.normal(mu)", (), 1, "a fixed seed"),
        ("return mu", ("--tolerance", 0.3), 0, "no noise"),
        ("return {'y': 1}", (), 1, "not the observed 'x'"),
        ("return 'text'", (), 1, "one number for each summary"),
        ("return rng.normal(mu - 50)", (), 3, "the prior cannot reach the data"),
        ("return rng.normal(mu)", ("--tolerance", 0), 3, "no draw was accepted"),
        ("return rng.normal(mu)", ("--chains", 2), 2, "only for --method mcmc"),
    ],
)
def test_each_fault_of_a_model_is_named(fit, body, more, status, message):
    assert message in fit(body, *QUICK, *more, status=status).stderr


@pytest.mark.parametrize(
    ("code", "more", "message"),
    [
        ("raise SystemExit('broken')", (), "It said: 'broken'"),
        ("import time; time.sleep(1e4)", ("--timeout", 0.05), "no answer"),
        ("print(1)", (), "--batch 1"),
        ("import sys; [print('x =', line) for line in sys.stdin]", (), "was read as 'x = "),
        ("import sys, random; random.seed(1); [print(random.random()) for _ in sys.stdin]", (), "a fixed seed"),
    ],
)
def test_each_fault_of_a_program_is_named(fit, code, more, message):
    program = f"program = {json.dumps([sys.executable, '-S', '-c', code])}"
    assert message in fit("pass", *QUICK, *more, simulator=program, status=1).stderr


@pytest.mark.parametrize(("header", "start"), [("", "[1]"), ('"x"', '"{}"')])
def test_a_program_may_print_as_r_does(header, start):
    code = f"import sys; print({header!r}); [print({start!r}.format(k), x) for k, x in enumerate(sys.stdin, 1)]"
    program = Program([sys.executable, "-S", "-c", code])
    with program.started(Prior({"mu": "normal(0, 1)"}), ["x"], 1):
        assert program.run(np.array([[0.5], [7]]), np.arange(2))[0].tolist() == [[0.5], [7]]


def test_data_that_no_simulation_is_like_fail(fit, folder):
    (folder / "x.tsv").write_text("x y\n1 -1\n")
    body = "x = rng.normal(mu); return {'x': x, 'y': x + rng.normal(0, 0.1)}"
    assert "the model does not fit" in fit(body, *QUICK, status=3).stderr


def test_rounded_or_many_summaries_are_no_misfit(fit, folder):
    (folder / "x.tsv").write_text("x third\n1 0.333\n")
    assert_normal_posterior(fit("x = rng.normal(mu); return {'x': x, 'third': x / 3}", *QUICK))
    (folder / "x.tsv").write_text("summary value\n" + "".join(f"s{k} {(-1) ** k}\n" for k in range(250)))
    assert (
        "too few draws"
        in fit("return {f's{k}': x for k, x in enumerate(rng.normal(mu, 1, 250))}", *QUICK, status=3).stderr
    )


def test_smc_goes_on_until_each_parameter_has_enough_draws(bayesgen):
    example = Path(__file__).parents[2] / "configs" / "abc"
    given = "--model", example / "normal.toml", "--observed", example / "normal.tsv", "--min-acceptance", 0.1
    usual, fixed = (read_tsv(bayesgen("abc", *given, *more).stdout)["ess"].min() for more in ((), ("--draws", 1000)))
    assert usual >= max(300, fixed)


def test_a_resumed_chain_refuses_an_edited_helper(fit, monkeypatch):
    monkeypatch.setattr(Checkpoint, "discard", lambda self: None)
    more = "--method", "mcmc", "--tolerance", 1, "--iterations", 40, "--checkpoint-seconds", 0, "--out", "o"
    fit("return rng.normal(mu, SD)", *more, decorator="SD = 1", status=3)
    assert "differs" in fit("return rng.normal(mu, SD)", *more, "--resume", decorator="SD = 2.5", status=1).stderr


@pytest.mark.parametrize("method", ["rejection", "smc", "mcmc"])
def test_the_budget_is_never_passed(fit, folder, method):
    body = "open('calls', 'a').write('.'); return rng.normal(mu)"
    more = ("--thin", 2) * (method == "mcmc")
    fit(
        body,
        "--method",
        method,
        "--tolerance",
        0.02,
        "--simulations",
        4000,
        "--coverage",
        5,
        "--threads",
        3,
        *more,
        "--out",
        "o",
        status=3,
    )
    record = json.loads((folder / "o.json").read_text())
    assert (folder / "calls").stat().st_size == record["simulations_with_checks"] <= 4000


def test_a_stuck_chain_fails(fit):
    more = "--method", "mcmc", "--tolerance", 0.003, "--thin", 1, "--iterations", 200, "--simulations", 50_000
    assert "is stuck" in fit("return rng.normal(mu)", *more, status=3).stderr


def test_a_resumed_chain_gives_the_same_draws(bayesgen, folder, monkeypatch):
    (folder / "s.tsv").write_text("samples,segregating_sites\n10,5\n")
    command = "abc", "--observed", "s.tsv", "--method", "mcmc", "--tolerance", 1, "--iterations", 300, "--chains", 2
    monkeypatch.setattr(Checkpoint, "discard", lambda self: None)
    bayesgen(*command, "--out", "o", "--checkpoint-seconds", 0, status=3)
    first = (folder / "o.draws.tsv").read_text()
    assert "Resuming" in bayesgen(*command, "--out", "o", "--resume", status=3).stderr
    assert (folder / "o.draws.tsv").read_text() == first


def test_a_table_is_matched_by_name_in_any_order(bayesgen, folder, rng):
    mu = rng.normal(size=8000)
    table = pl.DataFrame({"mu": mu, "X": rng.normal(mu).round(1)})
    table.write_csv("a.csv")
    table.sort("mu").select("X", "mu").write_csv("b.csv", separator=";")
    first, second = (bayesgen("abc", "--observed", "x.tsv", "--table", name) for name in ("a.csv", "b.csv"))
    assert_normal_posterior(first)
    assert first.stdout == second.stdout
    best = read_tsv(
        bayesgen("abc", "--observed", "x.tsv", "--table", "a.csv", "--method", "ml", "--draws", 3000).stdout
    )
    assert best["estimate"][0] == pytest.approx(1, abs=0.4)
    assert "8000" in bayesgen("check", "abc", "--observed", "x.tsv", "--table", "a.csv").stdout


def test_a_label_is_no_summary_and_picks_a_row(fit, folder):
    (folder / "x.tsv").write_text("y,x\nabout 2,1\n")
    assert "'about 2' is not a number" in fit("return rng.normal(mu)", *QUICK, status=1).stderr
    (folder / "x.tsv").write_text("population,x\nHausa,1\n")
    one = fit("return rng.normal(mu)", *QUICK).stdout
    (folder / "x.tsv").write_text("population,x\nHan,-2\nHausa,1\n")
    assert "one of 'Han', 'Hausa' with --row" in fit("return rng.normal(mu)", *QUICK, status=1).stderr
    assert fit("return rng.normal(mu)", *QUICK, "--row", "Hausa").stdout == one


@pytest.mark.parametrize(("row", "shares"), [("Hausa", [0.033, 0.314, 0.653]), ("Italian", [0.950, 0.046, 0.004])])
def test_human_populations_choose_their_histories(bayesgen, shared, row, shares):
    folder = shared / "abc-human-tajima"
    given = "--observed", folder / "observed.tsv", "--table", folder / "simulations.tsv.gz", "--draws", 3000
    assert read_tsv(bayesgen("abc", *given, "--row", row).stdout)["estimate"].to_list() == pytest.approx(
        shares, abs=1e-3
    )


def test_a_table_with_no_parameters_only_compares_models(bayesgen, rng):
    pl.DataFrame({"model": ["near", "far"] * 2000, "x": rng.normal([1, -1] * 2000)}).write_csv("t.csv")
    outcome = bayesgen("abc", "--observed", "x.tsv", "--table", "t.csv")
    assert read_tsv(outcome.stdout)["estimate"][1] == pytest.approx(1 / (1 + np.exp(-2)), abs=0.1)
    assert "adjusted" not in outcome.stderr


def test_many_loci_recover_theta_and_growth_and_are_reported(bayesgen, folder):
    bayesgen("simulate", "coalescent", "--samples", 10, "--loci", 20, "--growth", 10, "--theta", 20, "--out", "s")
    files = [word for k in range(20) for word in ("--alignment", f"s.{k + 1}.fa")]
    bayesgen(
        "abc",
        *files,
        "--demography",
        "constant,growth",
        "--simulations",
        12_000,
        "--draws",
        300,
        "--coverage",
        30,
        "--out",
        "o",
    )
    found = {name: rest for name, *rest in read_tsv(folder / "o.summary.tsv").rows()}
    assert found["probability:growth"][0] > 0.9
    assert abs(found["growth:theta"][0] - 20) < 4 * found["growth:theta"][1]
    bayesgen("report", "o")
    assert all(
        heading in (folder / "o.html").read_text() for heading in ("Predictive check", "Coverage", "Model choice")
    )
    assert "pilot range" in bayesgen("check", "abc", "--observed", "s.observed.tsv").stdout


def test_a_vcf_and_an_alignment_agree(folder):
    (folder / "a.vcf").write_text(VCF.replace(" ", "\t"))
    (folder / "b.vcf").write_text(VCF.replace(" ", "\t").replace("|", "/"))
    (folder / "r.bed").write_text("chr1\t0\t10\nchr1\t10\t20\n")
    vcf = read_vcf_loci("a.vcf")
    aligned = loci_of([Alignment.of({"a": "ATAG", "b": "GTCA", "c": "ACTN", "d": "ACTN"})])
    assert vcf.table.row(0, named=True) | {"length": 4} == aligned.table.row(0, named=True)
    assert vcf.table.select("segregating_sites", "haplotypes", "diversity", "share").row(0) == (3, 3, 2, 0.75)
    assert vcf.dropped["reason"].to_list() == ["not a SNP", "missing call"]
    assert "haplotypes" not in read_vcf_loci("b.vcf").table
    assert read_vcf_loci("a.vcf", "r.bed").table["segregating_sites"].to_list() == [3, 0]


def write_vcf(*records):
    Path("v.vcf").write_text((VCF[: VCF.index("1 1 .")] + "".join(f"{row}\n" for row in records)).replace(" ", "\t"))
    return "v.vcf"


def test_a_vcf_may_be_gzipped_or_a_bcf_or_have_split_sites():
    import pysam

    text = VCF.replace(" ", "\t").replace(
        "#CHROM", '##contig=<ID=1>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n#CHROM'
    )
    Path("a.vcf").write_text(text)
    Path("a.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    with pysam.VariantFile("a.vcf") as plain, pysam.VariantFile("a.bcf", "wb", header=plain.header) as packed:
        for record in plain:
            packed.write(record)
    split = VCF.replace("1 3 . A C,T . . . GT 0|1 2|2", "1 3 . A C . . . GT 0|1 0|0\n1 3 . A T . . . GT 0|0 1|1")
    Path("split.vcf").write_text(split.replace(" ", "\t"))
    assert all(
        read_vcf_loci(name).table.equals(read_vcf_loci("a.vcf").table) for name in ("a.gz", "a.bcf", "split.vcf")
    )


@pytest.mark.parametrize(
    ("second", "message"),
    [("1 1 . A T . . . GT 0|1 0|0", "disagree"), ("1 2 . A T . . . GT 0|2 0|0", "not a call"), ("1 2 . A T", "line 4")],
)
def test_a_faulty_record_is_named(second, message):
    with pytest.raises(InputError, match=message):
        read_vcf_loci(write_vcf("1 1 . A C . . . GT 0|1 0|0", second))


def test_all_loci_share_the_loss_to_missing_calls():
    Path("r.bed").write_text("1\t0\t10\n1\t10\t20\n1\t20\t30\n")
    loci = read_vcf_loci(write_vcf("1 1 . A C . . . GT 0|1 0|0", "1 11 . A C . . . GT 0|1 .|."), "r.bed")
    assert loci.table["share"].to_list() == [0.5] * 3


def test_regions_that_the_vcf_does_not_cover_are_refused():
    Path("r.bed").write_text("1\t0\t10\n2\t0\t1000\n")
    with pytest.raises(InputError, match="nothing on chromosome '2'"):
        read_vcf_loci(write_vcf("1 1 . A C . . . GT 0|1 0|0"), "r.bed")


@pytest.mark.parametrize(("calls", "matched"), [("0|1 0|0", False), ("0 1", True)])
def test_haplotypes_are_matched_by_default_only_in_haploids(bayesgen, calls, matched):
    found = read_tsv(bayesgen("check", "abc", "--vcf", write_vcf(f"1 1 . A C . . . GT {calls}")).stdout)
    assert ("haplotypes" in found.filter(topic="scale")["item"]) == matched


def test_a_real_vcf_is_read(shared):
    loci = read_vcf_loci(shared / "1000g-dense" / "eur_lct.vcf.gz")
    assert loci.table["samples"][0] == 1006 and loci.table["segregating_sites"][0] + len(loci.dropped) == 607


@pytest.mark.parametrize(
    ("option", "text", "status", "message"),
    [
        ("--alignment", ">a\nACGT\n>b\nACG\n", 1, "unequal length"),
        ("--alignment", ">a\nACGT\n", 1, "one sequence"),
        ("--alignment", ">a\nACGTACGT\n>b\nCATGCATG\n", 1, "saturated"),
        ("--alignment", ">a\nACGTACGT\n>b\nACGTACGT\n", 0, "identical"),
        ("--observed", "samples segregating_sites haplotypes\n63 26 28\n", 1, "impossible with infinite sites"),
        ("--observed", "samples mean\n63 2\n", 1, "--model"),
        ("--observed", "samples segregating_sites\n63 2.5\n", 1, "line 2"),
        ("--observed", "locus samples S\na 9 2\nb 9 5\nTotal 18 7\n", 1, "line 4: this row holds totals"),
        ("--vcf", "nonsense\n", 1, "not a whole VCF"),
    ],
)
def test_each_fault_of_the_data_is_named(bayesgen, folder, option, text, status, message):
    (folder / "data").write_text(text)
    assert message in bayesgen("abc", option, "data", *QUICK, status=status).stderr


def test_the_stand_in_alignment_has_the_published_summaries(bayesgen, shared):
    found = bayesgen("check", "abc", "--alignment", shared / "mtdna-nuu-chah-nulth" / "ward63_standin.fa").stdout
    values = dict(read_tsv(found).filter(topic="observed").select("item", "value").rows())
    assert [float(value) for value in values.values()][:5] == pytest.approx([26, 28, 5.2852, -0.1336, 6], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("Uniform(high=5, low=-1)", stats.uniform(-1, 6)),
        ("loguniform(1, 10^2)", stats.loguniform(1, 100)),
        (" normal(1,\u00a02)", stats.norm(1, 2)),
        ("integer(2, 6)", stats.randint(2, 7)),
        ("log_normal(1, 2)", stats.lognorm(2, scale=np.e)),
        ("truncated_normal(1, 2, 0, 3)", stats.truncnorm(-0.5, 1, 1, 2)),
        ("exponential(4)", stats.expon(scale=0.25)),
        ("gamma(2, 4)", stats.gamma(2, scale=0.25)),
        ("inverse_gamma(2, 4)", stats.invgamma(2, scale=4)),
        ("beta(2, 4)", stats.beta(2, 4)),
    ],
)
def test_priors_have_their_quantiles(text, law):
    z = np.linspace(-3, 3, 13)
    assert Prior({"a": text}).transform(z[:, None])[:, 0] == pytest.approx(law.ppf(stats.norm.cdf(z)))


@pytest.mark.parametrize(
    "text", ["uniform(2, 1)", "cauchy(0, 1)", "normal(a, 1)", "normal(b, 1)", "normal(1)", "1 +", "'x'"]
)
def test_a_bad_prior_is_refused(text):
    with pytest.raises(InputError, match="the prior a = "):
        Prior({"a": text})


def test_a_spectrum_joins_the_observed_summaries(bayesgen, folder):
    (folder / "s.csv").write_text("Samples,Segregating sites,Remarks\n10,9,checked\n")
    (folder / "sfs.csv").write_text("sites,minor_count\n2,4\n4,1\n3,3\n")
    bayesgen("abc", "--observed", "s.csv", "--spectrum", "sfs.csv", "--summaries", "spectrum", *QUICK, "--out", "o")
    found = read_tsv(folder / "o.observed.tsv").drop_nulls()
    assert dict(found.select("summary", "value").rows()) == {"sfs_1": 4, "sfs_2": 0, "sfs_3_4": 5, "sfs_5_8": 0}


def test_simulated_summaries_have_wattersons_mean(bayesgen, folder):
    given = "--samples", 4, "--theta", 6, "--loci", 20_000, "--mutation", "infinite"
    bayesgen("simulate", "coalescent", *given, "--summaries-only", "--out", "s")
    assert read_tsv(folder / "s.observed.tsv")["segregating_sites"].mean() == pytest.approx(11, abs=0.3)
    assert read_tsv(folder / "s.truth.tsv")["tmrca"].mean() == pytest.approx(1.5, abs=0.04)


def test_the_example_model_runs_and_its_likelihood_is_drawn(bayesgen, folder):
    example = Path(__file__).parents[2] / "configs" / "abc"
    given = "--model", example / "normal.toml", "--observed", example / "normal.tsv", "--method", "ml"
    bayesgen("abc", *given, "--draws", 500, "--min-acceptance", 0.1, "--out", "o")
    assert read_tsv(folder / "o.summary.tsv")["estimate"].to_list() == pytest.approx([3.428, 0.141], abs=0.04)
    bayesgen("report", "o")
    assert "Profile log-likelihoods" in (folder / "o.html").read_text()


def vcf_of(sites_by_contig, header=""):
    lines = [
        f"{contig} {k + 1} . A G . . . GT 0|1 0|0\n" for contig, sites in sites_by_contig.items() for k in range(sites)
    ]
    return f"##fileformat=VCFv4.2\n{header}#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n{''.join(lines)}".replace(
        " ", "\t"
    )


def test_vcfs_accumulate_and_take_a_pattern(bayesgen, folder):
    sites = {1: 3, 2: 8, 3: 4}
    (folder / "all.vcf").write_text(vcf_of(sites))
    for contig, count in sites.items():
        (folder / f"chr{contig}.vcf").write_text(vcf_of({contig: count}))
    fit = "abc", *QUICK, "--summaries", "segregating_sites"
    whole = bayesgen(*fit, "--vcf", "all.vcf").stdout
    assert bayesgen(*fit, "--vcf", "chr{1..3}.vcf").stdout == whole
    assert bayesgen(*fit, "--vcf", "chr1.vcf", "--vcf", "chr[23].vcf").stdout == whole
    assert "records in all.vcf too" in bayesgen(*fit, "--vcf", "all.vcf", "--vcf", "chr2.vcf", status=1).stderr
    assert "given twice" in bayesgen(*fit, "--vcf", "all.vcf", "--vcf", "all.vcf", status=2).stderr


def test_alignments_take_a_pattern(bayesgen):
    for locus in (1, 2):
        bayesgen("simulate", "coalescent", "--samples", 8, "--theta", 4, "--seed", locus, "--out", f"locus{locus}")
    fit = "abc", *QUICK, "--summaries", "segregating_sites"
    both = bayesgen(*fit, "--alignment", "locus1.fa", "--alignment", "locus2.fa").stdout
    assert (
        bayesgen(*fit, "--alignment", "locus*.fa").stdout == both != bayesgen(*fit, "--alignment", "locus2.fa").stdout
    )


def test_a_vcf_that_probably_lacks_invariant_loci_needs_regions(folder):
    sites = {f"c{k}": 1 + k % 3 for k in range(30)}
    (folder / "bare.vcf").write_text(vcf_of(sites))
    with pytest.raises(InputError, match=r"10 of its 30 loci have only one SNP.*--regions"):
        read_vcf_loci("bare.vcf")
    (folder / "declared.vcf").write_text(vcf_of(sites, "".join(f"##contig=<ID={name},length=99>\n" for name in sites)))
    assert len(read_vcf_loci("declared.vcf").table) == 30


def test_a_default_prior_that_cuts_off_the_posterior_is_a_failure(bayesgen, folder):
    """Loci whose variants are nearly all singletons call for fast growth, and so for a very large theta."""
    (folder / "s.tsv").write_text("samples,segregating_sites,diversity\n" + "20,20,2.2\n" * 5)
    fit = "abc", "--observed", "s.tsv", "--demography", "growth", "--min-acceptance", 0.03
    assert "growth is pressed against the upper end of its default" in bayesgen(*fit, status=3).stderr
