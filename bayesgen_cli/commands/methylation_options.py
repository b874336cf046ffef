"""The options that name methylation values and filter them, declared once."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from bayesgen_cli.commands.options import Decorator, files_option, gathered, together

if TYPE_CHECKING:
    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.methylation import Methylation


@dataclass(frozen=True)
class MethylationInput:
    methylation: str
    pheno: str | None
    annotation: str | None
    scale: str
    detection_p: float
    platform: str | None
    keep: tuple[str, ...]
    remove: tuple[str, ...]
    extract: tuple[str, ...]
    exclude: tuple[str, ...]

    @property
    def paths(self) -> list[str | None]:
        return [self.methylation, self.pheno, self.annotation, *self.keep, *self.remove, *self.extract, *self.exclude]

    @property
    def sheet(self) -> str | None:
        """--pheno, unless it is a GEO file, whose characteristics `load` attaches."""
        from bayesgen_cli.io.methylation.kinds import is_geo

        return None if self.pheno is None or is_geo(self.pheno) else self.pheno

    def load(self, run: "Run") -> "Methylation":
        from bayesgen_cli.data.methylation import MEASURED, find_probes
        from bayesgen_cli.io.id_tables import read_sample_list, read_variant_list
        from bayesgen_cli.io.methylation.read import read_methylation
        from bayesgen_cli.io.methylation.values import ReadSettings

        run.add_inputs(self.paths)
        settings = ReadSettings(self.scale, self.detection_p, self.platform)
        id_column = run.context.params.get("id_column")
        series = None if self.sheet else self.pheno
        whole = data = read_methylation(self.methylation, settings, series=series, annotation=self.annotation)
        for option, lists, wanted in (("--keep", self.keep, True), ("--remove", self.remove, False)):
            if lists:
                listed = whole.iids.filter(read_sample_list(lists, whole.samples, MEASURED, id_column).found)
                data = data.drop_samples(data.iids.is_in(listed.implode()).to_numpy() != wanted, option, option)
        for option, lists, wanted in (("--extract", self.extract, True), ("--exclude", self.exclude, False)):
            if lists:
                rows = find_probes(data.probes["probe"], read_variant_list(lists, whole.probes["probe"]))
                data = data.drop_probes(rows.is_not_null().to_numpy() != wanted, option, option)
        return data


def methylation_options(required: bool = True) -> Decorator:
    """Passes `methylation_input` to the command."""
    declared = together(
        click.option(
            "--methylation",
            metavar="FILE",
            required=required,
            help="A GEO series matrix or SOFT file, a matrix of probes by samples, or a store from `import`.",
        ),
        click.option(
            "--pheno",
            metavar="FILE",
            show_default="GEO's sample characteristics",
            help="A sample sheet keyed by IID, or the GEO file that describes a supplementary matrix.",
        ),
        click.option("--annotation", metavar="FILE", help="An Illumina manifest or GEO platform: positions and genes."),
        click.option(
            "--scale",
            type=click.Choice(["auto", "beta", "m"], case_sensitive=False),
            default="auto",
            help="What the file holds. `beta` also lets normalised values pass 0 and 1 a little.",
        ),
        click.option("--detection-p", type=float, default=0.01, help="A value with a higher detection p is missing."),
        click.option("--platform", metavar="GPL", help="The platform to read, if a SOFT file has several."),
        files_option("--keep", help="Keep only the samples that are in any such list."),
        files_option("--remove", help="Drop these samples. Repeatable."),
        files_option("--extract", help="Keep only the probes that are in any such list."),
        files_option("--exclude", help="Drop these probes, such as the cross-reactive ones. Repeatable."),
    )
    return gathered("methylation_input", MethylationInput, declared)
