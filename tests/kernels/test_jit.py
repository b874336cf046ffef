import os
import subprocess
import sys

import numpy as np

SCRIPT = "import numpy as np; from bayesgen_kernels.elementary import exp; print(exp(np.float32(0)))"


def test_an_unwritable_home_falls_back_to_a_private_folder(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"BAYESGEN_CACHE": str(tmp_path / "file" / "cache"), "TMPDIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True) == "1.0\n"
    (folder,) = tmp_path.glob("bayesgen-*")
    assert folder.stat().st_mode & 0o077 == 0
    assert list(folder.rglob("*.nbc"))


def test_jobs_that_compile_together_each_find_their_own_code(tmp_path):
    script = """
import sys, numpy as np
from bayesgen_kernels.variates import bits
for kind in sys.argv[1:]:
    print(bits(np.dtype(kind).type(7), 1))
print(len(bits.stats.cache_misses))
"""
    kinds, environment = ["i1", "u2", "i4", "u8"], os.environ | {"BAYESGEN_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", script]
    jobs = [subprocess.Popen([*command, kind], env=environment, stdout=subprocess.PIPE, text=True) for kind in kinds]
    (value,) = {job.communicate()[0].split()[0] for job in jobs}
    files = list(tmp_path.rglob("*.nbc"))
    assert len(files) == 4
    assert subprocess.check_output([*command, *kinds], env=environment, text=True).split() == [value] * 4 + ["0"]
    for path in files:
        path.write_bytes(path.read_bytes()[:100])
    assert subprocess.check_output([*command, "u8"], env=environment, text=True).split() == [value, "1"]


UNTESTED = """
import sys, numba, numpy as np
numba.__version__ = "99.0.0"
from bayesgen_kernels.variates import gamma_in_place
assert type(gamma_in_place._cache).__module__.startswith("numba.") and "_nrt" not in gamma_in_place.targetoptions
gamma_in_place(7, shapes := np.full(3, 2, np.float32))
print(shapes.tobytes().hex(), len(gamma_in_place.stats.cache_misses), flush=True)
sys.stdin.read()
"""


def test_an_untested_numba_gives_the_same_numbers_from_a_cache_that_jobs_do_not_share(tmp_path):
    from bayesgen_kernels.variates import gamma_in_place

    gamma_in_place(7, shapes := np.full(3, 2, np.float32))
    command, environment = [sys.executable, "-c", UNTESTED], os.environ | {"BAYESGEN_CACHE": str(tmp_path)}

    def start():
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    compiled, loaded = ([shapes.tobytes().hex(), misses] for misses in "10")
    with start() as first:
        assert first.stdout.readline().split() == compiled
        assert start().communicate()[0].split() == compiled
    assert start().communicate()[0].split() == loaded


SADDLEPOINT = """
import numpy as np
from bayesgen_kernels.association.saddlepoint import correct_scores
rng = np.random.default_rng(1)
for n in (37, 300, 403):
    counts, probability = rng.binomial(2, 0.3, (400, n)) - 0.6, rng.uniform(0.1, 0.5, n)
    variance = counts**2 @ (probability * (1 - probability))
    scores, out = 2 * rng.normal(size=400) * np.sqrt(variance), np.empty((400, 2))
    correct_scores(counts, probability, scores, variance, variance, out)
    print(out.tobytes().hex())
"""


def test_the_saddlepoint_is_the_same_when_just_compiled_and_when_cached(tmp_path):
    command, environment = [sys.executable, "-c", SADDLEPOINT], os.environ | {"BAYESGEN_CACHE": str(tmp_path)}
    compiled, cached = (subprocess.check_output(command, env=environment).split() for _ in range(2))
    assert [first == second for first, second in zip(compiled, cached, strict=True)] == [True] * 3
