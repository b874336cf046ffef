"""`merge`: the results of a run that was divided into shards."""

from __future__ import annotations

import contextlib
import os
import re
from typing import TYPE_CHECKING

from bayesgen.analysis import Analysis, find_analysis, python_session
from bayesgen.options import FilePath
from bayesgen.run import Caller
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log

if TYPE_CHECKING:
    from bayesgen.results import Result
    from bayesgen_cli.data.result import Result as ModelResult


class ShardedRun:
    """A whole set of finished shards, and the analysis that they ran."""

    def __init__(self, prefix: str) -> None:
        from bayesgen_cli.execution.shards import Merge

        self._prefix, self._executor = prefix, Merge(prefix)
        self.analysis = self._checked_analysis()

    def _checked_analysis(self) -> Analysis:
        """Find the analysis that the shards name. It must be one that writes shards, and run no other user's code."""
        call, paths = self._executor.call, self._executor.paths
        analysis = find_analysis(call["analysis"])
        if analysis is None or not analysis.has_shards:
            raise InputError(f"{paths[0]}: this names `{call['analysis']}`, which writes no shards. Run them again.")
        of_other_users = [path for path in paths if path.stat().st_uid != os.getuid()]
        if of_other_users and analysis.name == "abc" and call["keywords"].get("model"):
            raise InputError(
                f"{of_other_users[0]}: another user wrote this, and merging it would run that user's simulator as you. "
                f"Let them merge it, or read {call['keywords']['model']} and merge your own copy of the shards."
            )
        return analysis

    def merge(self, clean: bool, threads: int | None, shell: bool) -> ModelResult | None:
        """Prepare the run again in the shards' folder, combine their outcomes, and write the results."""
        call, count = self._executor.call, len(self._executor.paths)
        folder = call["folder"] if os.path.isdir(call["folder"]) else "."
        out = self._prefix if os.path.samefile(folder, ".") else os.path.abspath(self._prefix)
        options = self.analysis.options.checked(call["keywords"] | {"out": out, "threads": threads})
        caller = Caller(re.sub(r" --shard[ =]\d+/\d+", "", call["command"]), shell, call["config"])
        with contextlib.chdir(folder):
            log.info(f"Merging {count:,} shards of `{caller.command}`, in {os.getcwd()}.")
            result = self.analysis.run(options, caller, self._executor)
        self._executor.tidy(delete_shards=clean)
        return result


def merge(prefix: FilePath, *, clean: bool = False, threads: int | None = None) -> Result:
    """Write and return the results of a run whose shards are all done. They equal those of the undivided run.

    Parameters
    ----------
    prefix : path
        The shards' `out`. Their inputs must still be in place.
    clean : bool, default False
        Delete the shards once the results are written.
    threads : int, optional
        By default, the CPUs that the job was given.
    """
    from bayesgen.results import checked_result

    sharded = ShardedRun(os.fspath(prefix))
    with python_session(sharded.analysis.options, {}) as reword:
        return checked_result(sharded.merge(clean, threads, shell=False), sharded.analysis.name, reword)
