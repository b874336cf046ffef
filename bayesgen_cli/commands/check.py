"""`bayesgen check`, which hands its arguments to the command that they name, or whose options they are."""

from itertools import pairwise
from typing import Any

import click

from bayesgen.analyses.check import CHECKED_BY_INPUTS, check_inputs
from bayesgen.analysis import analysis_of
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.commands.analysis_command import AnalysisCommand
from bayesgen_cli.commands.main import find_command
from bayesgen_cli.commands.options import without

_COMMANDS_WITH_CHECKS = (
    "finemap",
    "refree-ewas",
    "histone-net",
    "gwas",
    "meta",
    "profile",
    "growth",
    "abc",
    "subst-em",
    "coloc",
)
"""These check their own inputs. Options with no command's name before them go to the first that accepts them all."""


def _flags(command: click.Command) -> set[str]:
    """Collect every flag that `command` accepts."""
    return {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}


def _describes_one_locus(words: list[str]) -> bool:
    """Tell whether the options give a region of a study, or a plain LD matrix, which only `finemap` takes."""
    if "--region" in words and "--sumstats" in words and not {"--geno", "--bfile", "--vcf"} & set(words):
        return True
    names = [value for flag, value in pairwise(words) if flag == "--ld"]
    if all(name.endswith(".h5") for name in names):
        return False
    from bayesgen_cli.io.ld_matrix import is_plain_matrix

    return is_plain_matrix(names)


class _Check(AnalysisCommand):
    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        """Hand the arguments to the command that is to be checked. Where none is named, its options identify it."""
        assert parent is not None
        first = args[0] if args else None
        if args[:2] == ["--estimate", "polygenic"]:  # The check of a polygenic fit has formulas for its cost.
            return super().make_context(info_name, without(args[2:], "--out", "--shard"), parent, **extra)
        if first in ("--estimate", "ld", "ldsc"):
            name, target, rest = find_command(args[1:] if first == "--estimate" else args)
            if not isinstance(target, AnalysisCommand):
                raise SettingError(f"there is no estimate for `bayesgen {name}`, which analyses nothing.")
            parent.meta["estimate"] = True
            return target.make_context(f"{info_name} --estimate {name}", rest, parent, **extra)
        if first in _COMMANDS_WITH_CHECKS:
            name, target, rest = find_command(args)
            return target.make_context(f"{info_name} {name}", rest, parent, **extra)
        if first in CHECKED_BY_INPUTS:
            return super().make_context(info_name, args[1:], parent, **extra)
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
        given = {word for word in words if word.startswith("--")}
        if not given <= _flags(self) or _describes_one_locus(words):
            for name in (name for name in _COMMANDS_WITH_CHECKS if name != "growth"):
                target = find_command([name])[1]
                if given <= _flags(target):
                    return target.make_context(f"{info_name} {name}", args, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


command = _Check(analysis_of(check_inputs))
