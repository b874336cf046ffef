"""Small inputs for tests, built without the product's own readers and writers."""

import io
import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.data.genotypes import SAMPLE_SCHEMA, VARIANT_SCHEMA, Genotypes
from bayesgen_cli.inference.checkpoint import Checkpoint


def random_counts(rng, n, m, missing=0.0):
    """Allele counts, samples by variants, with NaN for missing. Every variant varies."""
    counts = rng.binomial(2, rng.uniform(0.1, 0.9, m), (n, m)).astype(float)
    counts[rng.random((n, m)) < missing] = np.nan
    counts[0], counts[1] = 0, 2
    return counts


def pack_calls(counts):
    codes = np.select([counts.T == 2, counts.T == 1, counts.T == 0], [0, 2, 3], 1).astype(np.uint8)
    codes = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4)))
    return np.ascontiguousarray(codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6)


def make_genotypes(counts, dosages=False):
    n, m = counts.shape
    if dosages:
        rows = np.ascontiguousarray(np.where(np.isnan(counts), 255, np.rint(counts * 127)).T.astype(np.uint8))
    else:
        rows = pack_calls(counts)
    samples = pl.DataFrame([(f"f{i}", f"s{i}", None, None) for i in range(n)], SAMPLE_SCHEMA, orient="row")
    variants = pl.DataFrame(
        [(f"v{j}", "1", 100 * (j + 1), "A", "G", 0.0) for j in range(m)], VARIANT_SCHEMA, orient="row"
    )
    return Genotypes(samples, variants, dosages, lambda index: rows[index])


def write_plink(prefix, counts, phenotype=None):
    """Samples `f<i> s<i>`; variants `v<j>` on chromosome 1, counting A against G."""
    n, m = counts.shape
    phenotype = ["NA"] * n if phenotype is None else phenotype
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + pack_calls(counts).tobytes())
    prefix.with_suffix(".bim").write_text("".join(f"1\tv{j}\t0\t{100 * (j + 1)}\tA\tG\n" for j in range(m)))
    prefix.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 0 {phenotype[i]}\n" for i in range(n)))
    return prefix


def read_tsv(source):
    """A path, or the text that a command printed."""
    text = source if isinstance(source, str) else source.read_text()
    ids = {name: pl.String for name in ("fid", "iid", "id", "chrom") if name in text.partition("\n")[0].split("\t")}
    return pl.read_csv(
        io.StringIO(text), separator="\t", null_values="NA", schema_overrides=ids, infer_schema_length=None
    )


def status_of(command):
    """Tests that set a sampler's length make it too short to converge. Every other run must succeed."""
    return 3 if "--iterations" in command else 0


def overridden(arguments, *changes):
    """A command line in which each option of `changes` takes the place of the same option in `arguments`."""
    flags = {word for word in changes if str(word).startswith("--")}
    pairs = zip(["", *arguments], arguments, strict=False)
    return [*(word for before, word in pairs if before not in flags and word not in flags), *changes]


@contextmanager
def interrupt_after(turns):
    """Each chain does one iteration a turn, if on one thread, and the run is interrupted after so many."""
    offer, offers, ticks = Checkpoint.offer, [], itertools.count()

    def offer_and_die(*arguments):
        offers.append(offer(*arguments))
        if len(offers) == turns:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bayesgen_cli.inference.chains.time", SimpleNamespace(monotonic=lambda: next(ticks) / 5))
        patch.setattr(Checkpoint, "offer", offer_and_die)
        yield


def assert_calibrated(truth, estimate, lower, upper):
    """Independent estimates have no bias beyond chance, and their 95% intervals cover as a binomial count would."""
    from scipy.stats import binom

    errors, covered = estimate - truth, np.sum((lower <= truth) & (truth <= upper))
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(errors.size)
    least, most = binom.interval(0.99, errors.size, 0.95)
    assert least <= covered <= most


def quick_only(cases, *quick):
    """Parameters of which only those named run in `make test`. The rest are marked slow."""
    assert set(quick) <= set(cases)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
