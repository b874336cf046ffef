"""A Python function as a simulator. It runs in forked processes, so that a hang or a crash can be reported."""

import inspect
import mmap
import multiprocessing
import os
import queue
import random
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import repeat
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bayesgen_cli.base import stopping
from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Outcome, Simulator, describe, output_places
from bayesgen_cli.models.abc.settings import TIMEOUT
from bayesgen_kernels.arrays import Floats, Ints


def _reason(error: BaseException) -> str:
    """Describe an exception from the user's simulator on one short line."""
    return f"the simulator raised {type(error).__name__}: {' '.join(str(error).split())[:200]}"


class Function(Simulator):
    """Runs a Python function that takes parameters by name, and `rng` or `seed` if it wants them.

    It returns a dict of summaries, or numbers in the order of `names`. If `vectorised`, each parameter is an array, and
    so is each summary.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        names: Sequence[str] = (),
        vectorised: bool = False,
        timeout: float = TIMEOUT,
        batch: int | None = None,
        source: str = "the simulator",
    ) -> None:
        self.function, self.names, self.vectorised, self.timeout = function, tuple(names), vectorised, timeout
        self.batch, self.source = batch or 10_000, source

    def identity(self) -> object:
        """Give the function's source file, or its bytecode if it has none."""
        code = getattr(getattr(self.function, "py_func", self.function), "__code__", None)
        if code is None or not os.path.isfile(code.co_filename):
            return code and (code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)])
        return code.co_name, Path(code.co_filename).read_bytes()

    @contextmanager
    def started(self, prior: Prior, summaries: Sequence[str], threads: int) -> Iterator[None]:
        """Match the function's arguments to the prior's parameters, and fork a worker for each thread."""
        self.prior, self.summaries = prior, tuple(summaries)
        taken = inspect.signature(getattr(self.function, "py_func", self.function)).parameters
        offered = (*prior.names, "rng", "seed")
        loose = [name for name, kind in taken.items() if kind.kind in (kind.VAR_POSITIONAL, kind.VAR_KEYWORD)]
        if absent := [k for k, kind in taken.items() if k not in (*offered, *loose) and kind.default is kind.empty]:
            raise InputError(f"{self.source}: the function takes {examples(absent)}, which has no prior. Give it one.")
        self._arguments = [name for name in taken if name in offered] + [
            k for k in prior.names if loose and k not in taken
        ]
        if not set(self._arguments) & set(prior.names):
            raise InputError(f"{self.source}: the function takes none of {examples(prior.names)}. Name them alike.")
        plain = [name for name, kind in taken.items() if kind.kind == kind.POSITIONAL_OR_KEYWORD]
        self._by_position = self._arguments == plain[: len(self._arguments)]
        self._width = -1
        held = getattr(self.function, "__globals__", {}).values()
        self._generators = [own.bit_generator for own in held if isinstance(own, np.random.Generator)]
        self._idle: queue.SimpleQueue[tuple[Connection, memoryview]] = queue.SimpleQueue()
        with ExitStack() as stack:
            for _ in range(threads):
                ours, theirs = multiprocessing.Pipe()
                at = memoryview(mmap.mmap(-1, 8)).cast("q")
                worker = multiprocessing.get_context("fork").Process(target=self._serve, args=(ours, theirs, at))
                worker.start()
                theirs.close()
                for close in (ours.close, worker.join, worker.kill):
                    stack.callback(close)
                self._idle.put((ours, at))
            yield

    def run(self, parameters: Floats, seeds: Ints, criterion: Criterion | None = None) -> Outcome:
        return self._ask(parameters, seeds, None)

    def run_until(self, parameters: Floats, seeds: Ints, criterion: Criterion) -> Outcome:
        return self._ask(parameters, seeds, criterion)

    def _ask(self, parameters: Floats, seeds: Ints, until: Criterion | None) -> Outcome:
        """Send simulations to an idle worker and wait. `at` is shared memory that holds the row being simulated."""
        pipe, at = worker = self._idle.get()
        try:
            at[0] = row = 0
            pipe.send((parameters, seeds, until))
            while not pipe.poll(self.timeout):
                if at[0] == row:
                    problem = f"gave no answer in {self.timeout:g} s"
                    raise self._stopped(problem, parameters[row], "Correct it, narrow the prior, or raise --timeout.")
                row = at[0]
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            raise self._stopped("crashed", parameters[at[0]], "Correct it, or narrow the prior.") from error
        finally:
            self._idle.put(worker)
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _stopped(self, problem: str, values: Floats, cure: str) -> InputError:
        """Make the error for a simulator that could not go on at the parameters `values`."""
        return InputError(f"{self.source}: the simulator {problem} at {describe(self.prior.names, values)}. {cure}")

    def _serve(self, ours: Connection, pipe: Connection, at: memoryview) -> None:
        """Run in a worker: simulate each batch that arrives, until the pipe closes."""
        ours.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number in stopping.SIGNALS:  # A cluster signals every process, and the parent needs us until it has saved.
            signal.signal(number, signal.SIG_IGN)
        os.dup2(2, 1)  # What the function prints must not join the results.
        sys.stdout = sys.stderr
        with suppress(EOFError, OSError), np.errstate(all="ignore"):
            while True:
                parameters, seeds, until = pipe.recv()
                try:
                    pipe.send(self._work(parameters, seeds, until, at))
                except InputError as error:
                    pipe.send(error)

    def _columns(self, parameters: Floats, seeds: Ints) -> list[Any]:
        """Give the function's arguments for a batch, and seed the global generators, which forked workers share."""
        seed = int(seeds[0])
        random.seed(seed)
        np.random.seed(seed >> 31)  # noqa: NPY002
        for number, generator in enumerate(self._generators, 1):
            generator.state = type(generator)([seed, number]).state
        if "rng" not in self._arguments and "numba" in sys.modules:
            from bayesgen_kernels.coalescent.simulate import seed_numba

            seed_numba(seed >> 31)
        given: dict[str, Any] = {"rng": np.random.default_rng(seed), "seed": seeds >> 32}
        for name, column in zip(self.prior.names, parameters.T, strict=True):
            given[name] = column.astype(np.int64 if self.prior.is_whole(name) else float)
        return [given[name] for name in self._arguments]

    def _work(self, parameters: Floats, seeds: Ints, until: Criterion | None, at: memoryview) -> Outcome:
        """Call the function for each row, or only until one is accepted by `until`."""
        columns, answers, reasons = self._columns(parameters, seeds), [], {}
        call = self.function if self._by_position else self._by_name
        if self.vectorised:
            return self._work_at_once(call, columns, len(parameters), until)
        lists = [column.tolist() if isinstance(column, np.ndarray) else repeat(column) for column in columns]
        blank: list[Any] = [np.nan] * len(self.summaries)
        for row, arguments in enumerate(zip(*lists, strict=False)):
            at[0] = row
            try:
                answer = call(*arguments)
            except (Exception, SystemExit) as error:
                reasons[row] = _reason(error)
                answers.append(blank)
            else:
                # An array may be a buffer that the next call fills again.
                answers.append([own.copy() if type(own) is np.ndarray else own for own in self._ordered(answer)])
            if until and until.accepts(self._numbers(answers[-1:], 1))[0]:
                break
        return self._numbers(answers, len(answers)), reasons

    def _work_at_once(
        self, call: Callable[..., Any], columns: list[Any], rows: int, until: Criterion | None
    ) -> Outcome:
        """Call a vectorised function, on one row at a time if it must stop at the first accepted."""
        reasons: dict[int, str] = {}
        outputs, size = np.full((rows, len(self.summaries)), np.nan), 1 if until else rows
        for first in range(0, rows, size):
            part = [c[first : first + size] if isinstance(c, np.ndarray) else c for c in columns]
            if "seed" in self._arguments:
                part[self._arguments.index("seed")] = int(part[self._arguments.index("seed")][0])
            try:
                answer = call(*part)
            except (Exception, SystemExit) as error:
                reasons |= dict.fromkeys(range(first, first + size), _reason(error))
                continue
            answer = answer.reshape(len(answer), -1).T if isinstance(answer, np.ndarray) and answer.ndim else answer
            outputs[first : first + size] = self._numbers(self._ordered(answer), len(self.summaries), size).T
            if until and until.accepts(outputs[first : first + 1])[0]:
                return outputs[: first + 1], reasons
        return outputs, reasons

    def _by_name(self, *arguments: Any) -> Any:
        """Call the user's function with keywords, so that the order of its parameters does not matter."""
        return self.function(**dict(zip(self._arguments, arguments, strict=True)))

    def _ordered(self, answer: Any) -> list[Any]:
        """Put one answer of the function in the order of the observed summaries."""
        if type(answer) is dict or hasattr(answer, "keys"):
            try:
                return [answer[name] for name in self.summaries]
            except KeyError:
                places = output_places(list(map(str, answer.keys())), self.summaries, self.source)
                answer = list(answer.values()) if isinstance(answer, Mapping) else list(answer)
                return [answer[place] for place in places]
        if isinstance(answer, float) or not (isinstance(answer, (tuple, list)) or np.ndim(answer)):
            answer = (answer,)
        if len(answer) != self._width:
            self._places, self._width = output_places(self.names, self.summaries, self.source, len(answer)), len(answer)
        return [answer[place] for place in self._places]

    def _numbers(self, answers: list[Any], rows: int, width: int | None = None) -> Floats:
        """Convert answers to an array, with NaN for any value that is not finite."""
        try:
            numbers = np.array(answers, float).reshape(rows, width or len(self.summaries))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.source}: the function must give one number for each summary and simulation, and gave "
                f"{' '.join(repr(answers[-1]).split())[:80]}. Correct it."
            ) from error
        return np.where(np.isfinite(numbers), numbers, np.nan)
