"""The options that name summary statistics, describe them and filter them, and the reading of those studies."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesgen.options import Files, Options, Plain, Switch, Texts, columns_by_role, files, number, switch, texts
from bayesgen.run import Run
from bayesgen_cli.base.errors import InputError, SettingError, flag
from bayesgen_cli.io.patterns import matching_files

if TYPE_CHECKING:
    from bayesgen_cli.data.sumstats import RowFilter, SumStats
    from bayesgen_cli.io.sumstats import SumStatsSettings

_ROLE_ALIASES = {"id": "variant", "snp": "variant", "or": "odds_ratio", "a1": "effect_allele", "a2": "other_allele"}
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")
_FILE_NUMBER = re.compile(r"\s*(\d+):(.*)")
_ROLE_IN_ADVICE = re.compile(r"\b(?=\w+=NAME\b)|(?<=--column )(?=\w+=)")
_PER_FILE = " Give one for all files, or one for each, with NA to leave a file alone."


def _limit(help: str, high: float | None, default: str) -> Any:
    """Declare a numeric limit for filtering summary statistics."""
    return number(help, None, 0, high, metavar="X", shown_default=f"{default}; none for munged files")


def _with_help(option: Any, more: str) -> Any:
    """Copy an option with `more` added to its help."""
    return option.but(help=option.help + more)


class SumstatsOptions(Options):
    sumstats: Files = files("GWAS results, as their program wrote them or munged by ldsc.")
    column: Texts = texts(
        "A column, by name or number, or `none` to ignore one. Roles: variant, chrom, pos, effect_allele, "
        "other_allele, beta, odds_ratio, se, z, p, neg_log10_p, freq, other_freq, maf, info, n, n_eff, "
        "n_eff_half, n_cases, n_controls, trait, low_confidence, sd_y.",
        "ROLE=NAME",
        accepted="dict of names by role",
    )
    n: Texts = texts("The sample size, in place of the file's.", "N", aliases=("--N",), accepted="float")
    n_cases: Texts = texts(
        "The number of cases, with --n-controls in place of --n.", "N", aliases=("--N-cas",), accepted="float"
    )
    n_controls: Texts = texts("The number of controls.", "N", aliases=("--N-con",), accepted="float")
    study: Texts = texts("The trait, gene or population to take from a file of several.", "ID")
    a1_inc: Switch = switch("The effect allele is always the one that raises the trait.")
    info_min: Plain[float | None] = _limit("Drop variants whose imputation INFO is lower.", 1, "0.9")
    maf_min: Plain[float | None] = _limit("Drop variants whose minor allele frequency is no higher.", 0.5, "0.01")
    n_min: Plain[float | None] = _limit("Drop variants whose sample size is lower.", None, "2/3 of the 90th percentile")
    min_overlap: Plain[float | None] = number(
        "Stop if fewer variants match the reference, as a share of the smaller of the two.",
        low=0,
        high=1,
        metavar="SHARE",
        shown_default="0.2",
    )


class SeveralSumstatsOptions(SumstatsOptions):
    """The same options, for an analysis of several studies."""

    sumstats: Files = _with_help(SumstatsOptions.sumstats, " Repeat it for each trait.")
    column: Texts = _with_help(SumstatsOptions.column, " 2:ROLE=NAME is for the second file alone.")
    n: Texts = _with_help(SumstatsOptions.n, _PER_FILE)
    study: Texts = _with_help(SumstatsOptions.study, _PER_FILE)


class UnfilteredSumstatsOptions(SumstatsOptions):
    """The same options, for an analysis that keeps rare and poorly imputed variants unless it is told not to."""

    info_min: Plain[float | None] = SumstatsOptions.info_min.but(shown_default="none")
    maf_min: Plain[float | None] = SumstatsOptions.maf_min.but(shown_default="none")
    n_min: Plain[float | None] = SumstatsOptions.n_min.but(shown_default="none")


class StudyFiles:
    """The files of `--sumstats`, each with its own share of the options that describe them."""

    def __init__(
        self, options: SumstatsOptions, run: Run, more_files: Sequence[str] = (), more_columns: Sequence[str] = ()
    ) -> None:
        self._options = options
        self._run = run
        self._columns = (*options.column, *more_columns)
        # ldsc separates studies by commas, but commas in braces belong to a pattern.
        self.paths = [
            path
            for item in (*options.sumstats, *more_files)
            for path in ([item] if os.path.exists(item) else _COMMA_OUTSIDE_BRACES.split(item))
        ]

    def value_for(self, option: str, index: int) -> str | None:
        """Give one file's value of an option that takes a value for all files or one for each."""
        values = [value.strip() for item in getattr(self._options, option) for value in item.split(",")]
        # A value such as 000 is the tail of a number that was written with thousands marks.
        if len(values) not in (0, 1, len(self.paths)) or any(re.fullmatch(r"0\d\d", value) for value in values):
            raise SettingError(
                f"{flag(option)} has {len(values)} values for {len(self.paths)} file{'s' * (len(self.paths) != 1)}. "
                "Give one for all, or one for each (NA to leave a file alone), with no thousands marks."
            )
        value = values[index % len(values)] if values else "NA"
        return None if value.lower() in ("na", "nan") else value

    def _sample_size(self, option: str, index: int) -> float | None:
        """Parse the sample size that `option` gives for study number `index`, if it gives one."""
        if (text := self.value_for(option, index)) is None:
            return None
        try:
            if 1 <= float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        raise SettingError(f"{flag(option)} {text}: this is not a sample size. Give a number of at least 1.")

    def _columns_of(self, index: int) -> dict[str, str]:
        """Give one file's column for each role, from the values of `--column` for all files and for that one."""
        numbered = [match for item in self._columns if (match := _FILE_NUMBER.fullmatch(item))]
        if out_of_range := [match[0] for match in numbered if not 1 <= int(match[1]) <= len(self.paths)]:
            raise SettingError(
                f"--column {out_of_range[0]}: there is no such file. Number them from 1 to {len(self.paths)}."
            )
        common = columns_by_role((item for item in self._columns if not _FILE_NUMBER.fullmatch(item)), _ROLE_ALIASES)
        return common | columns_by_role((match[2] for match in numbered if int(match[1]) == index + 1), _ROLE_ALIASES)

    def _settings(self, index: int, filtered: bool, **more: bool) -> SumStatsSettings:
        """Collect the options that apply to reading study number `index`."""
        from bayesgen_cli.data.sumstats_filters import QualityFilters
        from bayesgen_cli.io.sumstats import SumStatsSettings

        options, study = self._options, self.value_for("study", index)
        n, cases, controls = (self._sample_size(option, index) for option in ("n", "n_cases", "n_controls"))
        filters = QualityFilters(options.info_min, options.maf_min, options.n_min, filtered)
        return SumStatsSettings(self._columns_of(index), n, cases, controls, study, options.a1_inc, filters, **more)

    @property
    def names(self) -> list[str]:
        """Give each study a distinct name: its file's, with the folder's or a number if need be."""
        from bayesgen_cli.io.sumstats import trait_name

        names = [self.value_for("study", index) or trait_name(path) for index, path in enumerate(self.paths)]
        folders = [f"{Path(path).absolute().parent.name}/{name}" for path, name in zip(self.paths, names, strict=True)]
        for qualified_names in (folders, [f"{name}#{count}" for count, name in enumerate(names, 1)]):
            candidates = [
                qualified if names.count(name) > 1 else name
                for name, qualified in zip(names, qualified_names, strict=True)
            ]
            if Counter(candidates).most_common(1)[0][1] == 1:
                break
        return candidates

    def each(self, filtered: bool = True, **more: bool) -> Iterator[SumStats]:
        """Read each file when it is asked for.

        `filtered` turns on ldsc's quality filters, except for munged files. `more` are fields of `SumStatsSettings`.
        """
        from bayesgen_cli.io.sumstats import read_sumstats

        all_settings = [self._settings(index, filtered, **more) for index in range(len(self.paths))]
        self.require_files()

        def read(count: int, path: str, settings: SumStatsSettings, name: str) -> SumStats:
            with self._advice_for(count):
                stats = read_sumstats(path, settings, self._run.threads)
            self._run.add_inputs(stats.sources)
            return self._with_min_overlap(replace(stats, name=name))

        return map(read, itertools.count(1), self.paths, all_settings, self.names)

    def one(self, filtered: bool = True, **more: bool) -> SumStats:
        """Read the only study. The arguments are those of `each`."""
        self._require_one()
        return next(self.each(filtered, **more))

    def traits_of_one(self, filtered: bool = True, **more: bool) -> list[SumStats]:
        """Read the only file as a study for each of its genes or traits."""
        from bayesgen_cli.io.sumstats import read_traits

        self._require_one()
        traits = read_traits(self.paths[0], self._settings(0, filtered, **more), self._run.threads)
        self._run.add_inputs(traits[0].sources)
        return list(map(self._with_min_overlap, traits))

    def long_table(self, index: int, wanted: RowFilter | None = None, **more: bool) -> SumStats:
        """Read file number `index` as one unfiltered table of all its genes or traits, or of its `wanted` rows."""
        from bayesgen_cli.io.sumstats import read_long_table

        settings = self._settings(index, filtered=False, **more)
        with self._advice_for(index + 1):
            stats = read_long_table(self.paths[index], settings, self._run.threads, wanted)
        self._run.add_inputs(stats.sources)
        return self._with_min_overlap(replace(stats, name=self.names[index]))

    def require_files(self) -> None:
        """Find a mistyped name before any file is read, and list the files among the run's inputs."""
        all_files = [name for path in self.paths for name in matching_files(path)]
        for path in all_files:
            if path != "-":
                os.stat(path)
        self._run.add_inputs(all_files)

    @contextmanager
    def _advice_for(self, count: int) -> Iterator[None]:
        """Put the file's number into an error's advice on `--column`, which would otherwise apply to every file."""
        try:
            yield
        except InputError as error:
            if len(self.paths) == 1:
                raise
            raise type(error)(_ROLE_IN_ADVICE.sub(f"{count}:", str(error))) from None

    def _require_one(self) -> None:
        """Refuse several studies, for a command that takes one."""
        if len(self.paths) != 1:
            raise SettingError(
                f"this command takes one study, not {len(self.paths)}. Give --sumstats once; "
                "for a file per chromosome, quote 'chr{1..22}.txt'."
            )

    def _with_min_overlap(self, stats: SumStats) -> SumStats:
        """Attach `--min-overlap` to a study, to be applied when it is matched to a reference."""
        min_overlap = self._options.min_overlap
        return stats if min_overlap is None else replace(stats, min_overlap=min_overlap)
