import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.samples import match_samples


def ids(*labels):
    """From `FID IID` or `IID`."""
    rows = [[None, *label.split()][-2:] for label in labels]
    return pl.DataFrame(rows, {"fid": pl.String, "iid": pl.String}, orient="row")


@pytest.mark.parametrize(
    ("samples", "table", "rows"),
    [
        (["0 a", "0 b", "0 c"], ["b b", "a a"], [1, 0, -1]),
        (["F a", "G b"], ["b", "a"], [1, 0]),
        (["F 1", "G 1", "G 2"], ["G 2", "G 1", "F 1"], [2, 1, 0]),
        (["F 1", "G 2"], ["G 1", "G 2", "F 1"], [2, 1]),
        (["F 1", "G 1"], ["G 1"], [-1, 0]),
        (["0 007", "0 7"], ["7"], [-1, 0]),
    ],
)
def test_joins_on_iid_if_unique_else_on_both(samples, table, rows):
    assert match_samples(ids(*samples), ids(*table), "t").rows.tolist() == rows


@pytest.mark.parametrize(
    ("samples", "table", "message"),
    [
        (["0 a", "0 b"], ["a", "b", "a"], "duplicate sample ID 'a'"),
        (["0 a", "0 b"], ["F a", "G a"], "duplicate sample ID 'a'"),
        (["F a", "G b"], ["F a", "G b", "F a"], "duplicate sample ID 'F a'"),
        (["F 1", "G 1"], ["1"], "FID column"),
        (["0 a", "0 b", "0 c", "0 d"], ["w", "x", "y", "z"], r"'w', 'x', 'y' \.\.\..*'a', 'b', 'c' \.\.\."),
        (["0 F_a"], ["F a"], "genotypes join FID and IID"),
        (["0 007", "0 07"], ["7"], "leading zeros.*'007', '07' would then be one sample"),
    ],
)
def test_ids_that_cannot_be_joined(samples, table, message):
    with pytest.raises(InputError, match=message):
        match_samples(ids(*samples), ids(*table), "t")


def test_families_that_disagree_are_reported(caplog):
    assert match_samples(ids("F a", "G b"), ids("F a", "H b"), "t").rows.tolist() == [0, 1]
    assert "another FID to 1" in caplog.text


def test_a_list_may_repeat_itself():
    match = match_samples(ids("F 1", "G 1", "G 2"), ids("1", "9", "1"), "t", is_list=True)
    assert (match.found.tolist(), match.unmatched.to_list()) == ([True, True, False], ["9"])
