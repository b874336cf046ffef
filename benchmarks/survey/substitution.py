"""`subst-em` and its simulator."""

from pathlib import Path

from bayesgen_cli.data.alignment import decode
from bayesgen_cli.io.alignment import read_alignment
from benchmarks.survey import Job, Suite, bayesgen, survey

_TREE = "(((a:0.004,b:0.005):0.003,c:0.008):0.004,(d:0.006,e:0.005):0.005);"
_BLOCK = 60
_SIMULATE = f"simulate alignment --tree '{_TREE}' --length {{size}} --out"
_SIMULATOR = f"""
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment
simulate_alignment(read_tree("{_TREE}"), AlignmentDesign({{size}}), 1)
"""
_SCRIPT = """
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.alignment import read_alignment
from bayesgen_cli.models.substitution.api import subst_em
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
subst_em(read_alignment("sim.%s"), None, SubstitutionSettings(%s), Sampling(%s))
"""


def _prepare(folder: Path, size: int) -> None:
    bayesgen(folder, f"{_SIMULATE.format(size=size)} sim")
    alignment = read_alignment(folder / "sim.fa")
    rows = dict(zip(alignment.names, map(decode, alignment.codes), strict=True))
    with (folder / "sim.maf").open("w") as maf, (folder / "sim.phy").open("w") as phylip:
        phylip.write(f"{len(rows)} {size}\n")
        for start in range(0, size, _BLOCK):
            maf.write("\na score=0\n")
            for name, text in rows.items():
                piece = text[start : start + _BLOCK]
                maf.write(f"s {name}.chr1 {start} {len(piece)} + {size} {piece}\n")
                phylip.write(f"{name * (start == 0):10}{piece}\n")


_JOBS = (
    Job("`simulate alignment`", f"{_SIMULATE} again", _SIMULATOR),
    Job(
        "`subst-em`, FASTA",
        *("subst-em --alignment sim.fa --out fit", _SCRIPT % ("fa", "", "")),
        first_run=True,
        report="fit",
    ),
    Job(
        "`bayes`, 300 iterations, PHYLIP",
        "subst-em --alignment sim.phy --method bayes --chains 1 --iterations 300 --out fit",
        _SCRIPT % ("phy", "method='bayes'", "chains=1, iterations=300"),
    ),
    Job(
        "GTR with `--cpg none`, MAF",
        "subst-em --alignment sim.maf --model gtr --cpg none --out fit",
        _SCRIPT % ("maf", "'gtr', 'none'", ""),
    ),
)
SUITES = [Suite("5 sequences of 3,000, 50,000 and 500,000 columns.", (3000, 50_000, 500_000), _prepare, _JOBS)]


def run(folder: Path) -> str:
    return survey(folder, SUITES)
