import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.ldsc import numbers


@pytest.mark.parametrize("row", ["a 1\n", "a 1 2 3\n", "a NA 2\n", "a 1e 2\n", "a 1e99 2\n", "a 1-2\n"])
def test_a_faulty_row_among_aligned_columns_is_refused(tmp_path, row):
    path, text = tmp_path / "x.annot", "   SNP   a0  a1\n" + "  rs1  1.25 2.5\n" * 3
    path.write_text(text)
    assert numbers.read_numbers(path, ["variant"]).values.tolist() == [[1.25] * 3, [2.5] * 3]
    path.write_text(text + row)
    with pytest.raises(InputError, match="line 5"):
        numbers.read_numbers(path, ["variant"])


@pytest.mark.parametrize("separator", ["\t", "  ", ","])
@pytest.mark.parametrize("header", ["CHR BP SNP CM", ""])
def test_every_separator_is_read_alike(tmp_path, rng, separator, header):
    values, path = np.vstack([rng.integers(2, size=(8, 30)), rng.normal(size=(1, 30))]), tmp_path / "x.annot"
    rows = [[*header.split(), *(f"a{i}" for i in range(9))]]
    rows += [["1", str(j), f"rs{j}", "0.5"] * bool(header) + [f"{x:g}" for x in values[:, j]] for j in range(30)]
    text = "".join(separator.join(row) + "\n" for row in rows)
    path.write_text(text)
    found = numbers.read_numbers(path, ["variant"])
    np.testing.assert_allclose(found.values, values, rtol=1e-5)
    assert found.names == rows[0][-9:] and found.labels.rows() == [(f"rs{j}",) for j in range(30) if header]
    path.write_text(text.replace(rows[3][-1], "oops"))
    with pytest.raises(InputError, match="line 4, column 'a8': 'oops' is not a number"):
        numbers.read_numbers(path, ["variant"])
