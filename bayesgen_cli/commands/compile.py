"""`bayesgen compile`."""

import random
import subprocess
import tempfile
import tomllib
from importlib.resources import files
from pathlib import Path

import click

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.commands import options
from bayesgen_cli.commands.main import FAILED, PROGRAM
from bayesgen_cli.commands.parsing import Command

EXAMPLES: dict[str, list[str]] = tomllib.loads(files(__package__).joinpath("compile.toml").read_text(encoding="utf-8"))
_SAMPLES = 60
_VARIANTS = 120


def _write_vcf(path: Path) -> None:
    """Write a small VCF file with both calls and dosages, since each has kernels of its own."""
    rng = random.Random(1)
    names = [f"s{number}" for number in range(_SAMPLES)]
    lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>", "##FORMAT=<ID=GT,Number=1,Type=String,Description=Call>"]
    lines += ["##FORMAT=<ID=DS,Number=A,Type=Float,Description=Dosage>"]
    lines.append("\t".join(["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *names]))
    for variant in range(1, _VARIANTS + 1):
        cells = rng.choices(["0/0:0.1", "0/1:0.9", "1/1:1.8", "./.:."], [9, 9, 9, 1], k=_SAMPLES)
        lines.append("\t".join(["1", f"{variant}000", f"v{variant}", "A", "G", ".", ".", ".", "GT:DS", *cells]))
    path.write_text("\n".join(lines) + "\n")


def _write_imputed(folder: Path) -> None:
    """Write a variant's dosages as BGEN and as PGEN."""
    import numpy as np
    from bgen import BgenWriter
    from pgenlib import PgenWriter

    names, chances = [f"s{number}" for number in range(_SAMPLES)], np.random.default_rng(1).dirichlet([1] * 3, _SAMPLES)
    with BgenWriter(str(folder / "few.bgen"), _SAMPLES, samples=names) as bgen:
        bgen.add_variant("v1", "v1", "1", 1000, ["A", "G"], chances)
    with PgenWriter(bytes(folder / "few.pgen"), _SAMPLES, 1, False, dosage_present=True) as pgen:
        pgen.append_dosages(chances @ [0, 1, 2])
    (folder / "few.psam").write_text("\n".join(["#IID", *names]) + "\n")
    (folder / "few.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t1000\tv1\tA\tG\n")
    (folder / "withdrawn.txt").write_text(f"{names[0]}\n")


def _write_inputs(folder: Path) -> None:
    """Write the small genotype files and functional scores that the compiling examples read."""
    from pysam import VariantFile

    _write_vcf(folder / "few.vcf")
    _write_imputed(folder)
    with (
        VariantFile(str(folder / "few.vcf")) as text,
        VariantFile(str(folder / "few.bcf"), "wb", header=text.header) as binary,
    ):
        for record in text:
            binary.write(record)
    (folder / "few.csv").write_text("id,snp1,snp2\na,0,0.5\nb,1,2\n")
    (folder / "scores.tsv").write_text("variant\tscore\n" + "".join(f"snp{k}\t{k / 50}\n" for k in range(1, 50)))


def _run_examples(name: str) -> str:
    """Run one group of example commands in a temporary folder, which fills numba's cache, and return its name."""
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        for line in EXAMPLES[name]:
            process = subprocess.run(
                [*PROGRAM, *line.split(), "--threads", "1"], cwd=folder, capture_output=True, text=True
            )
            if process.returncode not in (0, FAILED):
                raise InputError(
                    f"compiling stopped at `bayesgen {line}`: {process.stderr.strip().rpartition(chr(10))[2]}"
                )
    return name


@options.with_config_and_quiet
@click.command(cls=Command, epilog="Example: BAYESGEN_CACHE=/shared/cache bayesgen compile polygenic gwas")
@click.argument("commands", nargs=-1, type=click.Choice(list(EXAMPLES)), metavar="[COMMAND]...")
@options.threads
def command(commands: tuple[str, ...], threads: int) -> None:
    """Compile the kernels of these commands, or of all, for this kind of CPU.

    It runs a tiny example of each method, in a temporary folder.
    """
    wanted = commands or list(EXAMPLES)
    with progress("Commands") as update:
        for done, name in enumerate(map_in_order(_run_examples, wanted, threads), 1):
            log.info(f"Compiled {name}.")
            update(done, len(wanted))
