"""An analysis: its options and its body, run in the same way for a script and for the shell.

The body is the function that reads the inputs and calls a model. A long run is planned as independent units of work,
such as chains or chromosomes, and a shard is a job that runs some of them.
"""

from __future__ import annotations

import difflib
import inspect
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

import bayesgen
from bayesgen.inputs.common import PREPARE
from bayesgen.messages import python_messages, with_keywords
from bayesgen.options import Option, Options
from bayesgen.run import Caller, Run, peak_memory_mb
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.memory import memory_limit
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.executors import Estimator, Executor
from bayesgen_cli.execution.stages import Stages, without_units

if TYPE_CHECKING:
    from bayesgen.results import Result
    from bayesgen_cli.data.result import Result as ModelResult

Keywords = ParamSpec("Keywords")
OwnOptions = TypeVar("OwnOptions", bound=Options)
Work: TypeAlias = "ModelResult | Stages[ModelResult]"
"""What the body of an analysis returns: its result, or the stages that will make it."""

_START_SECONDS = 0.3
"""What starting the process adds to an estimate."""
_DOCSTRING_END = """
Returns
-------
Result
    The tables by name, the main one first, with any posterior draws, warnings and dropped records.

Raises
------
InputError
    If an input cannot be used. A bad setting raises its subclass `SettingError`.
FitError
    If the fit did not converge or cannot be trusted. The error's `result` holds its tables.
"""


@dataclass(frozen=True)
class Analysis:
    """One command of bayesgen."""

    name: str
    """As it is typed in the shell, such as `ldsc h2`."""
    options: type[Options]
    body: Callable[[Any, Run], Work]
    """Reads the inputs that the options name, and calls one model. Its docstring is the command's help."""
    examples: str
    """Command lines, one to a line."""
    writes_store: bool = False
    """`--out` names an HDF5 store, which the body writes itself."""
    checks: bool = False
    """The body heeds `Run.checking`, and then reports on its inputs and fits nothing."""
    quick: bool = False
    """The analysis has no shards, and is quick enough to be timed by running it whole."""
    prepares: bool = False
    """The body saves costly values for all shards, so `submit` gives that stage a job of its own."""

    @property
    def has_shards(self) -> bool:
        return "shard" in self.options.declared()

    def run(self, options: Options, caller: Caller, executor: Executor | None = None) -> ModelResult | None:
        """Run the analysis, and write its files if there is an `--out`. A shard gives None."""
        run = Run(self.name, options, caller, executor or self._executor(options, caller))
        run.executor.identify = run.identity
        with memory_limit(getattr(options, "max_memory", None)):
            result = run.executor.execute(self._plan(options, run))
        if result is None:
            return None
        _log_outcome(result, caller)
        if run.out is not None and not self.writes_store:
            run.write(result)
        return result

    def estimate(self, options: Options, caller: Caller) -> ModelResult:
        """Prepare the run and time a few of its units, to estimate its time and memory. Nothing is written."""
        from bayesgen_cli.data.dropped import nothing_dropped
        from bayesgen_cli.models.findings import findings_result

        if not (self.has_shards or self.quick):
            raise SettingError(f"there is no estimate for `bayesgen {self.name}`, which only reads and writes.")
        began = time.perf_counter()
        run = Run(self.name, options, caller, Estimator())
        with memory_limit(getattr(options, "max_memory", None)):
            stages = self._plan(options, run)
            if not stages.n_units and stages.estimator is None:
                stages.run()
            preparing = _START_SECONDS + time.perf_counter() - began
            cost = stages.estimate(Estimator.BUDGET_SECONDS, run.threads)
        findings: dict[str, float] = {"threads": run.threads, "units": max(1, stages.n_units), **cost.assumed}
        findings["estimated_seconds"] = round(preparing + cost.seconds, 1)
        findings["estimated_memory_mb"] = round(peak_memory_mb() + cost.megabytes)
        return findings_result([("fit", item, value) for item, value in findings.items()], nothing_dropped())

    def _plan(self, options: Options, run: Run) -> Stages[ModelResult]:
        """Call the analysis's body. A result that it computed at once is wrapped as a plan without units."""
        work = self.body(options, run)
        return work if isinstance(work, Stages) else without_units(lambda: work)

    def _executor(self, options: Options, caller: Caller) -> Executor:
        """Choose what runs the plan: all of it, only its preparation, or one shard of it."""
        if (shard := getattr(options, "shard", None)) is None or caller.checking:
            return Executor()
        if (out := getattr(options, "out", None)) is None:
            raise SettingError("--shard saves its part beside the results, so it needs --out.")
        from bayesgen_cli.execution.shards import Preparer, Shard

        return Preparer(out) if shard == PREPARE else Shard(out, *shard)

    def by_own_names(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Translate a Python call's keywords to the options' main names, from aliases and `no_` forms."""
        declared = self.options.declared()
        given: dict[str, Any] = {}
        known = {
            python_name(flag): option for option in declared.values() for flag in (option.flag, *option.aliases)
        } | declared
        for keyword, value in keywords.items():
            negated = known.get(keyword.removeprefix("no_"))
            if negated and negated.negatable and keyword not in known:
                keyword = negated.name
                value = False if value else None
            if (option := known.get(keyword)) is None:
                hint = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(keyword, known, 1))
                raise TypeError(f"{python_name(self.name)}() has no keyword {keyword!r}.{hint}")
            if option.name in given:
                raise TypeError(f"{python_name(self.name)}() got {option.name!r} twice, once as {keyword!r}.")
            if value is not None:
                given[option.name] = value
        return given

    def docstring(self) -> str:
        """Write the Python function's docstring, in numpydoc's layout."""
        lines = [inspect.getdoc(self.body) or "", "", "Parameters", "----------"]
        for option in self.options.declared().values():
            lines.append(f"{option.name} : {option.accepted}{_default_in_words(option)}")
            lines.append(f"    {option.help}")
        return with_keywords("\n".join(lines), self.options) + "\n" + _DOCSTRING_END

    def signature(self) -> inspect.Signature:
        """Give the Python function's signature, for `help` and for completion in notebooks."""
        kind, absent = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        parameters = [
            inspect.Parameter(name, kind, default=absent if option.required else option.default)
            for name, option in self.options.declared().items()
        ]
        return inspect.Signature(parameters, return_annotation="Result")


def python_name(words: str) -> str:
    """Spell a command or a flag as Python does: `ldsc h2` is `ldsc_h2`, and `--burn-in` is `burn_in`."""
    return "import_" if words == "import" else words.removeprefix("--").replace("-", "_").replace(" ", "_")


def _default_in_words(option: Option[Any, Any]) -> str:
    """Give the end of an option's numpydoc line, which states its default or says that it is optional."""
    if option.required:
        return ""
    if option.shown_default:
        return f", default {option.shown_default}"
    return ", optional" if option.default in (None, ()) else f", default {option.default!r}"


def _log_outcome(result: ModelResult, caller: Caller) -> None:
    """Count what was dropped, and give the warnings. Only the shell logs failures, since Python raises them."""
    from bayesgen_cli.data.dropped import count_dropped

    for kind, reason, count in count_dropped(result.dropped).iter_rows():
        log.info(f"Dropped {count:,} {kind}{'s' * (count != 1)}: {reason}.")
    for warning in result.warnings:
        log.warning(warning)
    for failure in result.failures if caller.shell else ():
        log.error(f"Failed: {failure}")


@contextmanager
def python_session(options: type[Options], labels: Mapping[str, str]) -> Iterator[Callable[[str], str]]:
    """Run models as the shell does, with messages in Python's words. Yield the function that rewords a message."""
    import scipy.linalg  # noqa: F401  The limit below reaches only a BLAS that is loaded, and SciPy has its own.
    from threadpoolctl import threadpool_limits

    # The shell holds BLAS to one thread too, so that the two give the same digits.
    with python_messages(options, labels) as reword, threadpool_limits(1):
        yield reword


def call_from_python(
    analysis: Analysis, keywords: Mapping[str, Any], checking: bool = False, estimate: bool = False
) -> Result:
    """Run, check or estimate an analysis for a script, with inputs that may be in memory."""
    from bayesgen.in_memory import as_files
    from bayesgen.results import checked_result

    given = analysis.by_own_names(keywords)
    with as_files(given, analysis.options) as saved, python_session(analysis.options, saved.labels) as reword:
        if saved.labels and "shard" in given:
            raise SettingError("--shard needs inputs that every job can read. Save those that are in memory to files.")
        options = analysis.options.checked(saved.keywords)
        call = ", ".join(f"{name}={value!r}" for name, value in saved.keywords.items() if name != "shard")
        caller = Caller(f"bayesgen.{python_name(analysis.name)}({call})", checking=checking, labels=saved.labels)
        result = analysis.estimate(options, caller) if estimate else analysis.run(options, caller)
        return checked_result(result, analysis.name, reword)


def analysis(
    name: str, options: Callable[Keywords, OwnOptions], examples: str, **switches: bool
) -> Callable[[Callable[[OwnOptions, Run], Work]], Callable[Keywords, Result]]:
    """Turn a body into the public function whose keywords are these options. The shell's command is made from it.

    `switches` are the switches of `Analysis`, such as `checks`.
    """

    def decorate(body: Callable[[OwnOptions, Run], Work]) -> Callable[Keywords, Result]:
        definition = Analysis(name, cast(type[Options], options), body, textwrap.dedent(examples).strip(), **switches)

        def function(**keywords: Any) -> Result:
            return call_from_python(definition, keywords)

        function.__name__ = function.__qualname__ = body.__name__
        function.__module__ = body.__module__
        function.__doc__ = definition.docstring()
        vars(function).update(analysis=definition, __signature__=definition.signature())
        return cast("Callable[Keywords, Result]", function)

    return decorate


def analysis_of(function: Callable[..., Any]) -> Analysis:
    """Find the analysis behind one of the public functions."""
    return vars(function)["analysis"]


def find_analysis(name: str) -> Analysis | None:
    """Find an analysis by its name in the shell or in Python, and import only its module."""
    return getattr(getattr(bayesgen, python_name(name), None), "analysis", None)
