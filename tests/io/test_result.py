import io

import polars as pl

from bayesgen_cli.data.result import Result
from bayesgen_cli.io.result import write_result, write_table


def test_numbers_of_any_size_have_ten_digits():
    stream = io.BytesIO()
    write_table(pl.DataFrame({"p": [1.7728558694321e-65, 1e-300, 0.0, 2 / 3, float("nan"), None]}), stream)
    assert stream.getvalue().decode().split() == ["p", "1.772855869e-65", "1e-300", "0.0", "0.6666666667", "NA", "NA"]


def test_tiny_numbers_are_rounded_as_python_formats_them(rng):
    values = [5e-324, -9.99999999996e-21, *(rng.normal(size=2000) * 10.0 ** rng.integers(-320, -12, 2000))]
    stream = io.BytesIO()
    write_table(pl.DataFrame({"p": values}), stream)
    assert list(map(float, stream.getvalue().split()[1:])) == [float(f"{value:.10g}") for value in values]


def test_a_scripts_result_of_another_kind_leaves_the_earlier_tables(tmp_path):
    for name in ("effects", "scores"):
        write_result(Result({name: pl.DataFrame({"x": [1]})}), str(tmp_path / "fit"))
    assert (tmp_path / "fit.effects.tsv").read_text() == (tmp_path / "fit.scores.tsv").read_text() == "x\n1\n"
