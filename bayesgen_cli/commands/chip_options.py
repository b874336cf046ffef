"""The inputs of `histone-net`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands import options
from bayesgen_cli.commands.parsing import Command
from bayesgen_cli.commands.run import Run
from bayesgen_cli.io.chip.settings import ReadSettings
from bayesgen_cli.io.patterns import named_files

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.marks import Marks

_LISTS = ("--counts", "--binary", "--reads", "--control", "--versus", "--versus-control")
_ONLY_FOR_READS = ("--regions", "--versus-regions", "--bin-size", "--shift", "--min-mapq", "--keep-duplicates")
_SUFFIXES = re.compile(r"\.(bam|sam|bed|tagalign)(\.(b?gz|zst))?$", re.IGNORECASE)


class FileListCommand(Command):
    """Lets one option take all the files that a shell pattern gives, as in `--reads *.bam`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled, flag = list[str](), None
        for arg in args:
            if arg.startswith("--"):
                flag = arg.partition("=")[0]
            elif flag in _LISTS and spelled[-1] != flag:
                spelled.append(flag)
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


def _files(flag: str, text: str, metavar: str = "FILE...") -> options.Decorator:
    return click.option(flag, metavar=metavar, multiple=True, help=text)


_OPTIONS = options.together(
    _files("--counts", "Raw read counts: a row per site, a column per mark."),
    _files("--binary", "Presence as 0 and 1, or ChromHMM's binarised files, in which 2 is missing."),
    _files("--reads", "BAM or BED reads. A file's name is its mark's; or give MARK=FILE, which pools replicates."),
    _files("--control", "The input control: files of reads, or the name of a column of --counts."),
    click.option("--regions", metavar="BED", show_default="wherever there are reads", help="Where to count reads."),
    click.option("--bin-size", type=int, default=ReadSettings.bin_size, help="In bp. 0 takes each region whole."),
    click.option("--shift", type=int, default=ReadSettings.shift, help="Half the fragment length, for single reads."),
    click.option("--min-mapq", type=int, default=ReadSettings.min_mapq, help="Least mapping quality, in BAM files."),
    click.option("--keep-duplicates", is_flag=True, help="Count every read with the same 5' end and strand."),
    options.list_option("--marks", metavar="A,B,...", help="Use only these marks."),
    options.list_option("--exclude", metavar="A,B,...", help="Leave out these marks."),
    click.option("--thin", type=click.IntRange(1), default=1, help="Use every Nth site, since neighbours are alike."),
    _files("--versus", "A second condition to compare with, in files of the same kind."),
    _files("--versus-control", "The second condition's control, for --reads."),
    click.option("--versus-regions", metavar="BED", help="A second set of regions to compare with, for --reads."),
)


def _by_mark(given: Sequence[str]) -> dict[str, list[Path]]:
    """Gather files of reads by mark. An item is a file or pattern, whose names are the marks', or `MARK=FILE`."""
    files: dict[str, list[Path]] = {}
    for item in given:
        mark, _, pattern = item.partition("=")
        if not pattern or Path(item).exists():
            mark, pattern = "", item
        for path in map(Path, named_files([pattern])):
            name = mark.strip() or _SUFFIXES.sub("", path.name)
            if not mark and name in files:
                raise SettingError(f"{path} and {files[name][0]} give one name. Name their marks, as in MARK=FILE.")
            if any(path.resolve() == other.resolve() for others in files.values() for other in others):
                raise SettingError(f"{path} is given twice. Give it once.")
            files.setdefault(name, []).append(path)
    return files


@dataclass(frozen=True)
class ChipInput:
    counts: tuple[str, ...]
    binary: tuple[str, ...]
    reads: tuple[str, ...]
    control: tuple[str, ...]
    regions: str | None
    marks: tuple[str, ...] | None
    exclude: tuple[str, ...] | None
    thin: int
    versus: tuple[str, ...]
    versus_control: tuple[str, ...]
    versus_regions: str | None
    read_settings: ReadSettings

    def __post_init__(self) -> None:
        if sum(map(bool, (self.counts, self.binary, self.reads))) != 1:
            raise SettingError("give exactly one of --counts, --binary and --reads.")
        if not self.reads:
            options.refuse(options.typed(*_ONLY_FOR_READS, "--versus-control"), "is only for --reads")
        if self.binary:
            options.refuse(options.typed("--control"), "has no use with presence calls")
        if not self.versus:
            options.refuse(options.typed("--versus-control"), "is only for --versus")
        if self.counts and len(self.control) > 1:
            raise SettingError("with --counts, --control names one column. Give one.")
        if self.reads and self.versus and bool(self.control) != bool(self.versus_control):
            raise SettingError("only one condition has a control. Give both --control and --versus-control, or none.")

    def _read(
        self, run: Run, files: Sequence[str], control: Sequence[str], regions: str | None
    ) -> tuple["Marks", "pl.DataFrame | None"]:
        import polars as pl

        from bayesgen_cli.io.chip.bins import count_reads
        from bayesgen_cli.io.chip.tables import read_marks

        if not self.reads:
            run.add_inputs(files)
            marks = read_marks(named_files(files), bool(self.binary))
            return marks.with_control(self.control[0]) if self.control else marks, None
        controls = [Path(path) for path in named_files(control)]
        # `--reads *.bam` takes in the control too.
        apart = {path.resolve() for path in controls}
        reads = {name: paths for name, paths in _by_mark(files).items() if paths[0].resolve() not in apart}
        if not reads:
            raise SettingError("every file of reads is a control. Give the marks' files too.")
        run.add_inputs([regions, *controls, *(path for paths in reads.values() for path in paths)])
        marks, sites = count_reads(reads, self.read_settings, regions, controls)
        columns = dict(zip(marks.names, marks.values, strict=True))
        if marks.control is not None:
            columns["control"] = marks.control.astype(int)
        if len({*sites.columns, *columns}) < sites.width + len(marks.names) + bool(controls):
            raise SettingError("no mark may be called chrom, start, end or control. Name it, as in MARK=FILE.")
        return marks, sites.hstack(pl.DataFrame(columns))

    def _chosen(self, marks: "Marks") -> "Marks":
        wanted = set(range(len(marks.names)) if self.marks is None else marks.rows(self.marks, "--marks"))
        marks = marks.keep(sorted(wanted - set(marks.rows(self.exclude or (), "--exclude"))), "not chosen")
        return marks.sites(slice(None, None, self.thin))

    def load(self, run: Run) -> tuple["Marks", "Marks | None", "pl.DataFrame | None"]:
        """The marks, those to compare with, and the table of counts if it was made from reads."""
        marks, counted = self._read(run, self.counts or self.binary or self.reads, self.control, self.regions)
        if not (self.versus or self.versus_regions):
            return self._chosen(marks), None, counted
        files, control = (self.versus, self.versus_control) if self.versus else (self.reads, self.control)
        versus, _ = self._read(run, files, control, self.versus_regions or self.regions)
        return self._chosen(marks), self._chosen(versus), counted


chip_options = options.gathered("chip_input", ChipInput, options.gathered("read_settings", ReadSettings, _OPTIONS))
"""Passes `chip_input` to the command."""
