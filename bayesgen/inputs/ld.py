"""The options that name an LD store or shape a new one."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.inputs.genotypes import GenotypeOptions, load_genotypes
from bayesgen.options import Files, Options, Plain, Switch, already_loaded, choice, files, integer, number, switch
from bayesgen.run import RESULT_NEUTRAL_OPTIONS, Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.models.ld.window import DEFAULT_CM, DEFAULT_KB, Window

if TYPE_CHECKING:
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.execution.stages import Stages

_DEFAULT_BITS = 16


class LdOptions(Options):
    ld: Files = files(
        "A store from `bayesgen ld` or `import`. For one per chromosome, repeat it or quote 'ld{1..22}.h5'.",
        "LD.h5",
        accepted="path, list of paths, or the panel from read_ld",
    )


class RequiredLdOptions(LdOptions):
    ld: Files = LdOptions.ld.but(required=True)


class ReferenceOptions(LdOptions, GenotypeOptions):
    """An LD reference, given either as a store or as genotypes."""


class OutlierOptions(Options):
    max_outliers: Plain[float | None] = number(
        "Stop if z contradicts the LD for a larger share of the testable variants, or of the pairs of proxies.",
        low=0,
        high=1,
        metavar="SHARE",
        shown_default="0.05",
    )


class WindowOptions(Options):
    window_cm: Plain[float | None] = number(
        "The LD window, in centimorgans to either side.",
        aliases=("--ld-wind-cm",),
        shown_default=f"{DEFAULT_CM:g}, if the genotypes have a genetic map",
    )
    window_kb: Plain[float | None] = number(
        "The LD window, in kilobases to either side.",
        aliases=("--ld-wind-kb",),
        shown_default=f"{DEFAULT_KB:g}, if not",
    )
    window_variants: Plain[int | None] = integer(
        "The LD window, in variants to either side.", aliases=("--ld-wind-snps",)
    )

    @property
    def window(self) -> Window:
        return Window(self.window_kb, self.window_cm, self.window_variants)


class StoreOptions(Options):
    bits: Plain[int | None] = choice(
        "Bits for each stored r: steps of 1/127, steps of 1/32767, or single precision.",
        [8, 16, 32],
        shown_default=str(_DEFAULT_BITS),
    )
    eigen: Switch = switch("Store each block's eigenvectors, which `polygenic --sumstats` reuses.")


def load_ld(options: LdOptions, run: Run) -> LDPanel:
    """Open the LD stores as one panel."""
    from bayesgen_cli.io.ld import read_ld

    panel = already_loaded(options.ld) or read_ld(options.ld)
    run.add_inputs(panel.sources)
    return panel


def load_reference(options: ReferenceOptions, run: Run) -> LDPanel | None:
    """Give the panel of `--ld` or the LD of `--geno`, or None if there is neither."""
    if options.geno:
        from bayesgen_cli.models.ld.build import ld_from_genotypes

        return ld_from_genotypes(load_genotypes(options, run), blocks="auto", threads=run.threads)
    if options.changed(GenotypeOptions):
        raise SettingError("the filters of genotypes need --geno. For the study's own, see --maf-min and --info-min.")
    return load_ld(options, run) if options.ld else None


def plan_ld_store(options: StoreOptions, run: Run, panel: LDPanel, warnings: tuple[str, ...] = ()) -> Stages[Result]:
    """Plan the writing of a panel to the store `--out`."""
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.io.ld.store import plan_write_ld

    def report(_: None) -> Result:
        largest = max(panel.block_bounds[1:] - panel.block_bounds[:-1])
        log.info(
            f"Wrote the LD of {panel.n_variants:,} variants, in {panel.n_blocks:,} blocks of up to {largest:,}, "
            f"to {run.out}."
        )
        record = {"store": run.out, "n_samples": panel.n_samples, "n_variants": panel.n_variants}
        return Result({}, dropped=panel.dropped, warnings=warnings, record=record)

    settings = {name: value for name, value in options.values().items() if name not in RESULT_NEUTRAL_OPTIONS}
    return plan_write_ld(
        panel,
        str(run.out),
        bits=options.bits or _DEFAULT_BITS,
        eigen=options.eigen,
        threads=run.threads,
        provenance={"settings": run.caller.relabelled(settings)},
        inputs=run.inputs,
    ).then(report)
