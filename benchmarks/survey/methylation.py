"""`refree-ewas`, the import of methylation, and its simulator."""

from pathlib import Path

import polars as pl

from benchmarks.survey import Job, Suite, bayesgen, survey

_SIMULATE = "simulate methylation --samples 48 --probes {size} --missing-rate 0.001 --out"
_FIT = "refree-ewas --methylation sim.h5 --trait case --covar-names age"
_IMPORT = """
from pathlib import Path
from bayesgen_cli.io.methylation.read import read_methylation
from bayesgen_cli.io.methylation.store import write_store
write_store(read_methylation("%s"), Path("own.h5"))
"""
_SCRIPT = """
from bayesgen_cli.io.methylation.read import read_methylation, read_reference
from bayesgen_cli.io.traits import read_trait
from bayesgen_cli.models.ewas.api import refree_ewas
from bayesgen_cli.models.ewas.settings import EwasSettings
data = read_methylation("sim.h5")
refree_ewas(data, read_trait(data, None, "case", covar_names=["age"]), %s)
"""
_SIMULATOR = """
from bayesgen_cli.models.simulate.methylation import Mixtures, simulate_methylation
simulate_methylation(Mixtures(48, {size}, missing_rate=0.001))
"""


def _prepare(folder: Path, size: int) -> None:
    bayesgen(folder, f"{_SIMULATE.format(size=size)} sim")
    bayesgen(folder, "import sim.betas.tsv --pheno sim.pheno.tsv --annotation sim.annotation.tsv --out sim.h5")
    betas = pl.read_csv(folder / "sim.betas.tsv", separator="\t", infer_schema=False).rename({"probe": "ID_REF"})
    iids, table = betas.columns[1:], betas.write_csv(separator="\t")
    head = "!Sample_geo_accession\t" + "\t".join(iids) + "\n!series_matrix_table_begin\n"
    (folder / "series.txt").write_text(f"{head}{table}!series_matrix_table_end\n")
    with (folder / "family.soft").open("w") as soft:
        for iid in iids:
            table = betas.select("ID_REF", VALUE=iid).write_csv(separator="\t")
            soft.write(f"^SAMPLE = {iid}\n!sample_table_begin\n{table}!sample_table_end\n")


_JOBS = (
    Job("`simulate methylation`", f"{_SIMULATE} again", _SIMULATOR),
    Job("`import`, a matrix", "import sim.betas.tsv --out again.h5", _IMPORT % "sim.betas.tsv"),
    Job("`import`, a series matrix", "import series.txt --out again.h5", _IMPORT % "series.txt"),
    Job("`import`, SOFT", "import family.soft --out again.h5", _IMPORT % "family.soft"),
    Job("`refree-ewas`", f"{_FIT} --out fit", _SCRIPT % "EwasSettings()", report="fit"),
    Job("`published`", f"{_FIT} --method published --out fit", _SCRIPT % "EwasSettings('published')"),
    Job(
        "`reference`",
        f"{_FIT} --method reference --reference sim.reference.tsv --out fit",
        _SCRIPT % "EwasSettings('reference'), read_reference('sim.reference.tsv')",
    ),
)
SUITES = [Suite("48 samples at 3,000, 40,000 and 400,000 probes.", (3000, 40_000, 400_000), _prepare, _JOBS)]


def run(folder: Path) -> str:
    return survey(folder, SUITES)
