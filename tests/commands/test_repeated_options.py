"""Nothing that a user types is silently replaced by what comes later."""

import click
import numpy as np
import pytest

from bayesgen_cli.commands.import_ import methylation_command
from bayesgen_cli.commands.main import parse
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.io.alignment import read_alignment
from bayesgen_cli.io.result import read_result
from tests.support import random_counts, write_plink
from tests.test_docs import every_command

COMMANDS = [*every_command(), pytest.param(("import", "methylation"), methylation_command, id="methylation")]


def two_values(option):
    if isinstance(option.type, click.Choice):
        return list(option.type.choices)[:2]
    return ["first", "second"]


@pytest.mark.parametrize(("words", "command"), COMMANDS)
def test_every_option_accumulates_or_refuses_a_second_value(bayesgen, words, command):
    assert isinstance(command, Command)
    for option in command.params:
        if not isinstance(option, click.Option) or option.is_flag or len(values := two_values(option)) < 2:
            continue
        line = [word for value in values for word in [option.opts[0], *[value] * option.nargs]]
        if option.multiple:
            given, _, _ = command.make_parser(click.Context(command)).parse_args(line)
            assert len(given[option.name]) == 2, option.name
        else:
            message = bayesgen(*words, *line, status=2).stderr
            assert option.opts[0] in message and "cannot be repeated" in message


def test_two_spellings_of_one_option_are_a_repeat(bayesgen):
    message = bayesgen("profile", "--data", "x", "--outcome", "a", "--trait=b", status=2).stderr
    assert "'a' and 'b'" in message


def test_the_same_value_twice_loses_nothing():
    assert parse(["gwas", "--geno", "x", "--seed", "3", "--seed", "3", "--quiet", "--quiet"]).params["seed"] == 3


@pytest.fixture
def cohort(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    write_plink(tmp_path / "g", random_counts(rng, 60, 20), rng.normal(size=60))
    values = rng.normal(size=(60, 3)).round(4)
    for name, columns in {"all": [0, 1, 2], "agesex": [0, 1], "pcs": [2]}.items():
        rows = [["IID", *(f"c{k}" for k in columns)]]
        rows += [[f"s{i}", *map(str, values[i, columns])] for i in rng.permutation(60)]
        (tmp_path / f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    lists = {"withdrawn": "s1 s2", "qcfail": "s2 s3", "both": "s1 s2 s3", "chr1": "v1 v2", "chr2": "v3"}
    for name, ids in lists.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(ids.split()) + "\n")

    def scan(bayesgen, *options):
        bayesgen("gwas", "--geno", "g", "--method", "linear", "--out", "scan", *options)
        return read_result("scan")

    return scan


def test_every_list_and_every_table_of_covariates_applies(bayesgen, cohort):
    apart = ["--remove", "withdrawn.txt", "--remove", "qcfail.txt", "--covar", "agesex.tsv", "--covar", "pcs.tsv"]
    expected, found = cohort(bayesgen, "--remove", "both.txt", "--covar", "all.tsv"), cohort(bayesgen, *apart)
    assert found.tables["assoc"].equals(expected.tables["assoc"]) and found.tables["assoc"]["n"][0] == 57
    assert {"withdrawn.txt", "qcfail.txt", "agesex.tsv", "pcs.tsv"} <= {own["path"] for own in found.record["inputs"]}
    # Each removed sample is counted once, though the tables of covariates list it too.
    assert found.dropped.filter(kind="sample")["id"].sort().to_list() == ["s1", "s2", "s3"]


def test_covariates_are_picked_from_any_table_and_a_shared_one_counts_once(bayesgen, cohort):
    expected = cohort(bayesgen, "--covar", "all.tsv", "--covar-names", "c2,c0").tables["assoc"]
    found = cohort(bayesgen, "--covar", "agesex.tsv", "--covar", "all.tsv", "--covar-names", "c2,c0")
    assert found.tables["assoc"].equals(expected)


def test_tables_that_disagree_on_a_covariate_stop(bayesgen, cohort, tmp_path):
    (tmp_path / "other.tsv").write_text((tmp_path / "pcs.tsv").read_text().replace("c2", "c0"))
    outcome = bayesgen("gwas", "--geno", "g", "--covar", "agesex.tsv", "--covar", "other.tsv", status=1)
    assert "other.tsv: the covariate 'c0' is in an earlier --covar table" in outcome.stderr


@pytest.mark.parametrize("lists", [["--extract", "chr1.txt", "--extract", "chr2.txt"], ["--extract", "chr{1..2}.txt"]])
def test_lists_of_variants_are_joined_and_take_a_pattern(bayesgen, cohort, lists):
    assert cohort(bayesgen, *lists).tables["assoc"]["variant"].to_list() == ["v1", "v2", "v3"]


def test_the_command_line_does_not_let_back_those_whom_a_config_removes(bayesgen, cohort, tmp_path):
    (tmp_path / "lab.toml").write_text('remove = "withdrawn.txt"\n')
    assert cohort(bayesgen, "--config", "lab.toml", "--remove", "qcfail.txt").tables["assoc"]["n"][0] == 57


def test_alignments_are_joined_by_name_as_separate_blocks(tmp_path):
    (tmp_path / "chr1.fa").write_text(">a\nAC\n>b\nAG\n>c\nAT\n")
    (tmp_path / "chr2.fa").write_text(">b\nTTT\n>a\nGGG\n")
    joined = read_alignment(tmp_path / "chr{1..2}.fa")
    assert joined.names == ("a", "b", "c") and joined.block_starts.tolist() == [0, 2]
    np.testing.assert_array_equal(joined.bases(), [[0, 1, 2, 2, 2], [0, 2, 3, 3, 3], [0, 3, 4, 4, 4]])
