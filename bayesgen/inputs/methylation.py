"""The options that name methylation values and filter them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.inputs.common import IdOptions
from bayesgen.options import File, Files, Plain, RequiredFile, Text, already_loaded, choice, file, files, number, text
from bayesgen.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.methylation import Methylation


class MethylationOptions(IdOptions):
    methylation: RequiredFile = file(
        "A GEO series matrix or SOFT file, a matrix of probes by samples, or a store from `import`.", required=True
    )
    pheno: File = file(
        "A sample sheet keyed by IID, or the GEO file that describes a supplementary matrix.",
        shown_default="GEO's sample characteristics",
    )
    annotation: File = file("An Illumina manifest or GEO platform: positions and genes.")
    scale: Plain[str] = choice(
        "What the file holds. `beta` also lets normalised values pass 0 and 1 a little.", ["auto", "beta", "m"], "auto"
    )
    detection_p: Plain[float] = number("A value with a higher detection p is missing.", 0.01)
    platform: Text = text("The platform to read, if a SOFT file has several.", "GPL")
    keep: Files = files("Keep only the samples that are in any such list.")
    remove: Files = files("Drop these samples. Repeatable.")
    extract: Files = files("Keep only the probes that are in any such list.")
    exclude: Files = files("Drop these probes, such as the cross-reactive ones. Repeatable.")


def methylation_files(options: MethylationOptions) -> list[str | None]:
    """List every input that the options name."""
    lists = (*options.keep, *options.remove, *options.extract, *options.exclude)
    return [options.methylation, options.pheno, options.annotation, *lists]


def sample_sheet(options: MethylationOptions) -> str | None:
    """Give `--pheno` unless it is a GEO file, whose characteristics are attached as the values are read."""
    from bayesgen_cli.io.methylation.kinds import is_geo

    return None if options.pheno is None or is_geo(options.pheno) else options.pheno


def _read(options: MethylationOptions) -> Methylation:
    """Read the methylation values, unless they are in memory. `--pheno` is passed on if it is a GEO series file."""
    from bayesgen_cli.io.methylation.read import read_methylation
    from bayesgen_cli.io.methylation.values import MethylationSettings

    series = None if sample_sheet(options) else options.pheno
    if (loaded := already_loaded([options.methylation])) is not None:
        unused = ["annotation", "scale", "detection_p", "platform"]
        if series:
            unused.append("pheno")
        options.refuse(True, "is for reading a file, and --methylation is in memory", *unused)
        return loaded
    settings = MethylationSettings(options.scale, options.detection_p, options.platform)
    return read_methylation(options.methylation, settings, series=series, annotation=options.annotation)


def load_methylation(options: MethylationOptions, run: Run) -> Methylation:
    """Read the values, and keep the samples and probes that the options choose."""
    from bayesgen_cli.data.methylation import MEASURED, find_probes
    from bayesgen_cli.io.id_tables import read_sample_list, read_variant_list

    run.add_inputs(methylation_files(options))
    unfiltered = data = _read(options)
    for flag, lists, is_keep_list in (("--keep", options.keep, True), ("--remove", options.remove, False)):
        if lists:
            listed = unfiltered.iids.filter(read_sample_list(lists, unfiltered.samples, MEASURED, options.id).found)
            data = data.drop_samples(data.iids.is_in(listed.implode()).to_numpy() != is_keep_list, flag, flag)
    for flag, lists, is_keep_list in (("--extract", options.extract, True), ("--exclude", options.exclude, False)):
        if lists:
            rows = find_probes(data.probes["probe"], read_variant_list(lists, unfiltered.probes["probe"]))
            data = data.drop_probes(rows.is_not_null().to_numpy() != is_keep_list, flag, flag)
    return data
