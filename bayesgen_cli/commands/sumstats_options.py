"""The options that name summary statistics, describe them and filter them, declared once."""

import functools
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.base.errors import InputError, SettingError, flag
from bayesgen_cli.commands.options import Decorator, columns_by_role, take_fields, together

if TYPE_CHECKING:
    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.sumstats import SumStats
    from bayesgen_cli.io.sumstats import SumStatsSettings

_ROLE_ALIASES = {"id": "variant", "snp": "variant", "or": "odds_ratio", "a1": "effect_allele", "a2": "other_allele"}
_COMMA = re.compile(r",(?![^{]*\})")
_FILE_NUMBER = re.compile(r"\s*(\d+):(.*)")
_ROLE_IN_A_CURE = re.compile(r"\b(?=\w+=NAME\b)|(?<=--column )(?=\w+=)")


@dataclass(frozen=True)
class SumStatsInput:
    """The options as they were typed."""

    sumstats: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    n: tuple[str, ...] = ()
    n_cases: tuple[str, ...] = ()
    n_controls: tuple[str, ...] = ()
    study: tuple[str, ...] = ()
    a1_inc: bool = False
    info_min: float | None = None
    maf_min: float | None = None
    n_min: float | None = None
    min_overlap: float | None = None

    @property
    def paths(self) -> list[str]:
        """ldsc separates studies by commas. Those in braces belong to a pattern."""
        return [path for item in self.sumstats for path in ([item] if os.path.exists(item) else _COMMA.split(item))]

    def _of_file(self, option: str, number: int) -> str | None:
        values = [value.strip() for item in getattr(self, option) for value in item.split(",")]
        if len(values) not in (0, 1, len(self.paths)) or any(re.fullmatch(r"0\d\d", value) for value in values):
            raise SettingError(
                f"{flag(option)} has {len(values)} values for {len(self.paths)} file{'s' * (len(self.paths) != 1)}. "
                "Give one for all, or one for each (NA to leave a file alone), with no thousands marks."
            )
        value = values[number % len(values)] if values else "NA"
        return None if value.lower() in ("na", "nan") else value

    def _size(self, option: str, number: int) -> float | None:
        text = self._of_file(option, number)
        try:
            if text is None or 1 <= float(text) < math.inf:
                return None if text is None else float(text)
        except ValueError:
            pass
        raise SettingError(f"{flag(option)} {text}: this is not a sample size. Give a number of at least 1.")

    def _columns(self, number: int) -> dict[str, str]:
        numbered = [hit for item in self.columns if (hit := _FILE_NUMBER.fullmatch(item))]
        if stray := [hit[0] for hit in numbered if not 1 <= int(hit[1]) <= len(self.paths)]:
            raise SettingError(f"--column {stray[0]}: there is no such file. Number them from 1 to {len(self.paths)}.")
        common = columns_by_role((item for item in self.columns if not _FILE_NUMBER.fullmatch(item)), _ROLE_ALIASES)
        return common | columns_by_role((hit[2] for hit in numbered if int(hit[1]) == number + 1), _ROLE_ALIASES)

    def settings(self, number: int, filtered: bool = True, **more: bool) -> "SumStatsSettings":
        """For the file of that number, from 0. `more` are fields of the settings."""
        from bayesgen_cli.data.sumstats_filters import QualityFilters
        from bayesgen_cli.io.sumstats import SumStatsSettings

        n, cases, controls = (self._size(option, number) for option in ("n", "n_cases", "n_controls"))
        filters = QualityFilters(self.info_min, self.maf_min, self.n_min, filtered)
        study = self._of_file("study", number)
        return SumStatsSettings(self._columns(number), n, cases, controls, study, self.a1_inc, filters, **more)

    @property
    def names(self) -> list[str]:
        """A distinct name for each trait: its file's, with the folder's or a number if need be."""
        from bayesgen_cli.io.sumstats import trait_name

        names = [self._of_file("study", number) or trait_name(path) for number, path in enumerate(self.paths)]
        folders = [f"{Path(path).absolute().parent.name}/{name}" for path, name in zip(self.paths, names, strict=True)]
        for longer in (folders, [f"{name}#{number}" for number, name in enumerate(names, 1)]):
            if Counter(tried := _where_repeated(names, longer)).most_common(1)[0][1] == 1:
                break
        return tried

    def each(self, run: "Run", threads: int, filtered: bool = True, **more: bool) -> Iterator["SumStats"]:
        """Each file is read when asked for. `filtered` turns ldsc's quality filters on, except for munged files."""
        from bayesgen_cli.io.patterns import matching_files
        from bayesgen_cli.io.sumstats import read_sumstats

        all_settings = [self.settings(number, filtered, **more) for number in range(len(self.paths))]
        files = [name for path in self.paths for name in matching_files(path)]
        for path in files:
            if path != "-":
                os.stat(path)  # A mistyped name is found before any file is read.
        run.add_inputs(files)

        def read(number: int, path: str, settings: "SumStatsSettings", name: str) -> "SumStats":
            try:
                stats = read_sumstats(path, settings, threads)
            except InputError as error:
                if len(self.paths) == 1:
                    raise
                # Without the file's number, the cure would apply to every file.
                raise type(error)(_ROLE_IN_A_CURE.sub(f"{number}:", str(error))) from None
            run.add_inputs(stats.sources)
            return self._with_min_overlap(replace(stats, name=name))

        return map(read, itertools.count(1), self.paths, all_settings, self.names)

    def load(self, run: "Run", threads: int, filtered: bool = True, **more: bool) -> list["SumStats"]:
        return list(self.each(run, threads, filtered, **more))

    def _require_one(self) -> None:
        if len(self.paths) != 1:
            raise SettingError(
                f"this command takes one study, not {len(self.paths)}. Give --sumstats once; "
                "for a file per chromosome, quote 'chr{1..22}.txt'."
            )

    def load_one(self, run: "Run", threads: int, filtered: bool = True, **more: bool) -> "SumStats":
        self._require_one()
        return next(self.each(run, threads, filtered, **more))

    def load_traits(self, run: "Run", threads: int, filtered: bool = True, **more: bool) -> list["SumStats"]:
        """Read one file as a study for each of its genes or traits."""
        from bayesgen_cli.io.sumstats import read_traits

        self._require_one()
        traits = read_traits(self.paths[0], self.settings(0, filtered, **more), threads)
        run.add_inputs(traits[0].sources)
        return list(map(self._with_min_overlap, traits))

    def _with_min_overlap(self, stats: "SumStats") -> "SumStats":
        return stats if self.min_overlap is None else replace(stats, min_overlap=self.min_overlap)


def _where_repeated(names: list[str], longer: list[str]) -> list[str]:
    return [long if names.count(name) > 1 else name for name, long in zip(names, longer, strict=True)]


max_outliers = click.option(
    "--max-outliers",
    type=click.FloatRange(0, 1),
    metavar="SHARE",
    show_default="0.05",
    help="Stop if z contradicts the LD for more of the variants, or pairs of proxies, that can be tested.",
)


def sumstats_options(
    *aliases: str, several: bool = False, required: bool = True, unfiltered: str = "munged files"
) -> Decorator:
    """Passes `sumstats_input`. `aliases` are more names for --sumstats. Filters are off by default for `unfiltered`."""
    files = "GWAS results, as their program wrote them or munged by ldsc." + several * " Repeat it for each trait."
    numbered = several * " 2:ROLE=NAME is for the second file alone."
    per_file = several * " Give one for all files, or one for each, with NA to leave a file alone."

    def size(*flags: str, text: str) -> Decorator:
        return click.option(*flags, metavar="N", multiple=True, help=text)

    def limit(name: str, highest: float | None, default: str, text: str) -> Decorator:
        shown = f"{default}; none for {unfiltered}"
        return click.option(name, type=click.FloatRange(0, highest), metavar="X", show_default=shown, help=text)

    declare = together(
        click.option("--sumstats", *aliases, "sumstats", metavar="FILE", multiple=True, required=required, help=files),
        click.option(
            "--column",
            "columns",
            metavar="ROLE=NAME",
            multiple=True,
            help="A column, by name or number, or `none` to ignore one. Roles: variant, chrom, pos, effect_allele, "
            "other_allele, beta, odds_ratio, se, z, p, neg_log10_p, freq, other_freq, maf, info, n, n_eff, "
            f"n_eff_half, n_cases, n_controls, trait, low_confidence.{numbered}",
        ),
        size("--n", "--N", "n", text=f"The sample size, in place of the file's.{per_file}"),
        size("--n-cases", "--N-cas", "n_cases", text="The number of cases, with --n-controls in place of --n."),
        size("--n-controls", "--N-con", "n_controls", text="The number of controls."),
        click.option(
            "--study",
            metavar="ID",
            multiple=True,
            help=f"The trait, gene or population to take from a file of several.{per_file}",
        ),
        click.option("--a1-inc", is_flag=True, help="The effect allele is always the one that raises the trait."),
        limit("--info-min", 1, "0.9", "Drop variants whose imputation INFO is lower."),
        limit("--maf-min", 0.5, "0.01", "Drop variants whose minor allele frequency is no higher."),
        limit("--n-min", None, "2/3 of the 90th percentile", "Drop variants whose sample size is lower."),
        click.option(
            "--min-overlap",
            type=click.FloatRange(0, 1),
            metavar="SHARE",
            show_default="0.2",
            help="Stop if fewer variants match the reference, as a share of the smaller of the two.",
        ),
    )

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def gathered(**given: Any) -> Any:
            # With one arena, polars' allocator reuses what any thread frees: a quarter less memory for long files.
            os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")
            sumstats_input = SumStatsInput(**take_fields(SumStatsInput, given))
            return function(sumstats_input=sumstats_input, **given)

        return declare(gathered)

    return decorate
