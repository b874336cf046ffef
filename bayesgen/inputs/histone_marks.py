"""The inputs of `histone-net`: counts, presence calls or reads, for one condition or two."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesgen.options import File, Files, Options, Plain, Switch, Texts, file, files, integer, names, switch
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.patterns import named_files

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.marks import Marks

_ONLY_FOR_READS = ("regions", "versus_regions", "bin_size", "shift", "min_mapq", "keep_duplicates", "versus_control")
_SUFFIXES = re.compile(r"\.(bam|sam|bed|tagalign)(\.(b?gz|zst))?$", re.IGNORECASE)


def _file_list(help: str) -> Any:
    """Declare an option that takes several files after one flag."""
    return files(help, "FILE...")


class MarkOptions(Options):
    counts: Files = _file_list("Raw read counts: a row per site, a column per mark.")
    binary: Files = _file_list("Presence as 0 and 1, or ChromHMM's binarised files, in which 2 is missing.")
    reads: Files = _file_list(
        "BAM or BED reads. A file's name is its mark's; or give MARK=FILE, which pools replicates."
    )
    control: Files = _file_list("The input control: files of reads, or the name of a column of --counts.")
    regions: File = file("Where to count reads.", "BED", shown_default="wherever there are reads")
    bin_size: Plain[int] = integer("The bin width in bp. 0 takes each region whole.", CountingSettings.bin_size)
    shift: Plain[int] = integer("Half the fragment length, for single reads.", CountingSettings.shift)
    min_mapq: Plain[int] = integer("The minimum mapping quality, in BAM files.", CountingSettings.min_mapq)
    keep_duplicates: Switch = switch("Count every read with the same 5' end and strand.")
    marks: Texts = names("Use only these marks.", "A,B,...")
    exclude: Texts = names("Leave out these marks.", "A,B,...")
    thin: Plain[int] = integer("Use every Nth site, since neighbouring sites are correlated.", 1, 1)
    versus: Files = _file_list("A second condition to compare with, in files of the same kind.")
    versus_control: Files = _file_list("The second condition's control, for --reads.")
    versus_regions: File = file("A second set of regions to compare with, for --reads.", "BED")


def check_mark_options(options: MarkOptions) -> None:
    """Stop at options that contradict the kind of input."""
    options.settings(CountingSettings)
    if sum(map(bool, (options.counts, options.binary, options.reads))) != 1:
        raise SettingError("give exactly one of --counts, --binary and --reads.")
    options.refuse(not options.reads, "is only for --reads", *_ONLY_FOR_READS)
    options.refuse(options.binary, "has no use with presence calls", "control")
    options.refuse(not options.versus, "is only for --versus", "versus_control")
    if options.counts and len(options.control) > 1:
        raise SettingError("with --counts, --control names one column. Give one.")
    if options.reads and options.versus and bool(options.control) != bool(options.versus_control):
        raise SettingError("only one condition has a control. Give both --control and --versus-control, or none.")


def _by_mark(given: Sequence[str]) -> dict[str, list[Path]]:
    """Gather files of reads by mark. An item is a file or pattern, whose names are the marks', or `MARK=FILE`."""
    files_by_mark: dict[str, list[Path]] = {}
    for item in given:
        mark, _, pattern = item.partition("=")
        if not pattern or Path(item).exists():
            mark, pattern = "", item
        for path in map(Path, named_files([pattern])):
            name = mark.strip() or _SUFFIXES.sub("", path.name)
            if not mark and name in files_by_mark:
                raise SettingError(
                    f"{path} and {files_by_mark[name][0]} give one name. Name their marks, as in MARK=FILE."
                )
            if any(path.resolve() == other.resolve() for others in files_by_mark.values() for other in others):
                raise SettingError(f"{path} is given twice. Give it once.")
            files_by_mark.setdefault(name, []).append(path)
    return files_by_mark


def _read_condition(
    options: MarkOptions, run: Run, paths: Sequence[str], control: Sequence[str], regions: str | None
) -> tuple[Marks, pl.DataFrame | None]:
    """Read one condition's marks, with the table of counts if they were counted from reads."""
    import polars as pl

    from bayesgen_cli.io.chip.bins import count_reads
    from bayesgen_cli.io.chip.tables import read_marks

    if not options.reads:
        run.add_inputs(paths)
        marks = read_marks(named_files(paths), bool(options.binary))
        return marks.with_control(options.control[0]) if options.control else marks, None
    controls = [Path(path) for path in named_files(control)]
    # `--reads *.bam` takes in the control too.
    control_paths = {path.resolve() for path in controls}
    reads = {
        name: mark_files for name, mark_files in _by_mark(paths).items() if mark_files[0].resolve() not in control_paths
    }
    if not reads:
        raise SettingError("every file of reads is a control. Give the marks' files too.")
    run.add_inputs([regions, *controls, *(path for mark_files in reads.values() for path in mark_files)])
    marks, sites = count_reads(reads, options.settings(CountingSettings), regions, controls)
    columns = dict(zip(marks.names, marks.values, strict=True))
    if marks.control is not None:
        columns["control"] = marks.control.astype(int)
    if len({*sites.columns, *columns}) < sites.width + len(marks.names) + bool(controls):
        raise SettingError("no mark may be called chrom, start, end or control. Name it, as in MARK=FILE.")
    return marks, sites.hstack(pl.DataFrame(columns))


def _chosen(options: MarkOptions, marks: Marks) -> Marks:
    """Keep the marks and the sites that the options choose."""
    wanted = set(marks.rows(options.marks, "--marks") if options.marks else range(len(marks.names)))
    marks = marks.keep(sorted(wanted - set(marks.rows(options.exclude, "--exclude"))), "not chosen")
    return marks.sites(slice(None, None, options.thin))


def load_marks(options: MarkOptions, run: Run) -> tuple[Marks, Marks | None, pl.DataFrame | None]:
    """Give the marks, those of any second condition, and the table of counts if it was made from reads."""
    paths = options.counts or options.binary or options.reads
    marks, counted = _read_condition(options, run, paths, options.control, options.regions)
    if not (options.versus or options.versus_regions):
        return _chosen(options, marks), None, counted
    paths, control = (options.versus, options.versus_control) if options.versus else (options.reads, options.control)
    versus, _ = _read_condition(options, run, paths, control, options.versus_regions or options.regions)
    return _chosen(options, marks), _chosen(options, versus), counted
