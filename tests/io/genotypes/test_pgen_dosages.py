"""The kernel for a `.pgen`'s dosages against pgenlib, on every kind of record."""

import numpy as np
import pgenlib
import pytest

from bayesgen_cli.io.genotypes.pgen_index import DosageRecords, read_index


def write_every_kind(rng, path, n):
    """Each kind of calls goes with each share of fractional dosages, and with each kind of phase."""
    common, rare = rng.binomial(2, 0.4, n), rng.binomial(2, 0.01, n)
    changed = np.where(rng.random(n) < 0.02, rng.integers(0, 4, n), common)
    kinds = (
        common,
        changed,
        np.where(changed == 3, 3, 2 - changed),
        rng.binomial(1, 0.3, n),
        rare,
        2 - rare[::-1] * (rng.random(n) < 0.3),
        3 - rare,
    )
    with pgenlib.PgenWriter(
        bytes(path), n, 6 * len(kinds), False, hardcall_phase_present=True, dosage_present=True
    ) as file:
        for share in (0, 0.03, 0.5, 1):
            for calls in kinds:
                dosages = np.abs(calls - (rng.random(n) < share) * rng.uniform(0.01, 0.09, n))
                file.append_dosages(np.where(calls == 3, -9, dosages))
        for share in (0.5, 1):
            for calls in kinds:
                alleles = np.where(calls == 3, -9, [calls > 0, calls > 1]).T.astype(np.int32).ravel()
                file.append_partially_phased(alleles, rng.random(n) < share)
    return 6 * len(kinds)


@pytest.mark.parametrize("n", [255, 256, 3001])
def test_records_are_read_as_pgenlib_reads_them(rng, tmp_path, n):
    m = write_every_kind(rng, path := tmp_path / "x.pgen", n)
    index, expected = read_index(path), np.empty((m, n), np.float32)
    assert set(index.types & 7) == {0, 1, 2, 3, 4, 6, 7} and set(index.types & 0x70) == {0, 0x10, 0x20, 0x40, 0x60}
    pgenlib.PgenReader(bytes(path)).read_dosages_range(0, m, expected)
    expected = np.where(expected < 0, 255, np.floor(expected * 127 + 0.5))
    for wanted in (np.arange(m), rng.integers(0, m, 30)):
        rows = np.empty((wanted.size, n), np.uint8)
        assert DosageRecords(path, index.types, index.starts).fill(wanted, rows)
        np.testing.assert_array_equal(rows, expected[wanted])


def test_a_record_that_is_cut_short_is_refused(rng, tmp_path):
    m = write_every_kind(rng, path := tmp_path / "x.pgen", 300)
    index, row = read_index(path), np.empty((1, 300), np.uint8)
    for k in np.flatnonzero(index.types & 0x10 == 0):
        for end in range(index.starts[k], index.starts[k + 1], 17):
            starts = np.where(np.arange(m + 1) == k + 1, end, index.starts)
            assert not DosageRecords(path, index.types, starts).fill(np.array([k]), row)
