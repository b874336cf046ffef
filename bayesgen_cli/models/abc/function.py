"""A Python function as a simulator. It runs in forked processes, so that a hang or a crash can be reported.

The simulator serves approximate Bayesian computation. It turns each row of parameters, in the order of `prior.names`,
into a row of the summary statistics that `summaries` names. An `Outcome` is those rows, with NaN for a failure, and the
reasons for failures by row. A `Criterion` `accepts` the rows that are near the observed summaries.
"""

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
from bayesgen_cli.models.abc.problem import Outcome, Simulator, describe, output_columns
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
        self.function = function
        self.names = tuple(names)
        self.vectorised = vectorised
        self.timeout = timeout
        self.batch, self.source = batch or 10_000, source

    def identity(self) -> object:
        """Give the function's source file, or its bytecode if it has none."""
        # A function that numba has compiled keeps its Python original as `py_func`.
        code = getattr(getattr(self.function, "py_func", self.function), "__code__", None)
        if code is None or not os.path.isfile(code.co_filename):
            return code and (code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)])
        return code.co_name, Path(code.co_filename).read_bytes()

    @contextmanager
    def started(self, prior: Prior, summaries: Sequence[str], threads: int) -> Iterator[None]:
        """Match the function's arguments to the prior's parameters, and fork a worker for each thread."""
        self.prior, self.summaries = prior, tuple(summaries)
        signature = inspect.signature(getattr(self.function, "py_func", self.function)).parameters
        offered = (*prior.names, "rng", "seed")
        variadic = [
            name
            for name, parameter in signature.items()
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        if without_prior := [
            k
            for k, parameter in signature.items()
            if k not in (*offered, *variadic) and parameter.default is parameter.empty
        ]:
            raise InputError(
                f"{self.source}: the function takes {examples(without_prior)}, which has no prior. Give it one."
            )
        self._arguments = [name for name in signature if name in offered] + [
            k for k in prior.names if variadic and k not in signature
        ]
        if not set(self._arguments) & set(prior.names):
            raise InputError(f"{self.source}: the function takes none of {examples(prior.names)}. Name them alike.")
        positional = [
            name for name, parameter in signature.items() if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        self._by_position = self._arguments == positional[: len(self._arguments)]
        self._n_outputs = -1
        global_values = getattr(self.function, "__globals__", {}).values()
        # The function may draw from a generator in its module, which must then be seeded for each batch.
        self._generators = [value.bit_generator for value in global_values if isinstance(value, np.random.Generator)]
        self._idle: queue.SimpleQueue[tuple[Connection, memoryview]] = queue.SimpleQueue()
        with ExitStack() as stack:
            for _ in range(threads):
                parent_end, worker_end = multiprocessing.Pipe()
                current_row = memoryview(mmap.mmap(-1, 8)).cast("q")
                worker = multiprocessing.get_context("fork").Process(
                    target=self._serve, args=(parent_end, worker_end, current_row)
                )
                worker.start()
                worker_end.close()
                for close in (parent_end.close, worker.join, worker.kill):
                    stack.callback(close)
                self._idle.put((parent_end, current_row))
            yield

    def run(self, parameters: Floats, seeds: Ints, criterion: Criterion | None = None) -> Outcome:
        return self._run_in_worker(parameters, seeds, None)

    def run_until(self, parameters: Floats, seeds: Ints, criterion: Criterion) -> Outcome:
        return self._run_in_worker(parameters, seeds, criterion)

    def _run_in_worker(self, parameters: Floats, seeds: Ints, stop_criterion: Criterion | None) -> Outcome:
        """Send simulations to an idle worker, and wait for their outcome.

        The worker writes the row that it is simulating to shared memory, so the timeout applies to each row.
        """
        pipe, current_row = worker = self._idle.get()
        try:
            current_row[0] = row = 0
            pipe.send((parameters, seeds, stop_criterion))
            while not pipe.poll(self.timeout):
                if current_row[0] == row:
                    problem = f"gave no answer in {self.timeout:g} s"
                    raise self._failure(problem, parameters[row], "Correct it, narrow the prior, or raise --timeout.")
                row = current_row[0]
            answer = pipe.recv()
        except (EOFError, OSError) as error:
            raise self._failure("crashed", parameters[current_row[0]], "Correct it, or narrow the prior.") from error
        finally:
            self._idle.put(worker)
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _failure(self, problem: str, values: Floats, remedy: str) -> InputError:
        """Make the error for a simulator that could not go on at the parameters `values`."""
        return InputError(f"{self.source}: the simulator {problem} at {describe(self.prior.names, values)}. {remedy}")

    def _serve(self, parent_end: Connection, pipe: Connection, current_row: memoryview) -> None:
        """Run in a worker: simulate each batch that arrives, until the pipe closes."""
        parent_end.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number in stopping.SIGNALS:  # A cluster signals every process, and the parent needs us until it has saved.
            signal.signal(number, signal.SIG_IGN)
        os.dup2(2, 1)  # What the function prints must not join the results.
        sys.stdout = sys.stderr
        with suppress(EOFError, OSError), np.errstate(all="ignore"):
            while True:
                parameters, seeds, stop_criterion = pipe.recv()
                try:
                    pipe.send(self._simulate_rows(parameters, seeds, stop_criterion, current_row))
                except InputError as error:
                    pipe.send(error)

    def _batch_arguments(self, parameters: Floats, seeds: Ints) -> list[Any]:
        """Give the function's arguments for a batch, and seed the global generators, which forked workers share."""
        seed = int(seeds[0])
        random.seed(seed)
        # A seed has 63 bits, and the shifts here cut it to the 32 or 31 that other generators take.
        np.random.seed(seed >> 31)  # noqa: NPY002
        for number, generator in enumerate(self._generators, 1):
            generator.state = type(generator)([seed, number]).state
        if "rng" not in self._arguments and "numba" in sys.modules:
            from bayesgen_kernels.coalescent.simulate import seed_numba

            seed_numba(seed >> 31)
        available: dict[str, Any] = {"rng": np.random.default_rng(seed), "seed": seeds >> 32}
        for name, column in zip(self.prior.names, parameters.T, strict=True):
            available[name] = column.astype(np.int64 if self.prior.is_integer(name) else float)
        return [available[name] for name in self._arguments]

    def _simulate_rows(
        self, parameters: Floats, seeds: Ints, stop_criterion: Criterion | None, current_row: memoryview
    ) -> Outcome:
        """Call the function for each row. With a `stop_criterion`, stop after the first row that it accepts."""
        columns = self._batch_arguments(parameters, seeds)
        answers = []
        reasons = {}
        call = self.function if self._by_position else self._by_name
        if self.vectorised:
            return self._simulate_vectorised(call, columns, len(parameters), stop_criterion)
        lists = [column.tolist() if isinstance(column, np.ndarray) else repeat(column) for column in columns]
        missing: list[Any] = [np.nan] * len(self.summaries)
        for row, arguments in enumerate(zip(*lists, strict=False)):
            current_row[0] = row
            try:
                answer = call(*arguments)
            except (Exception, SystemExit) as error:
                reasons[row] = _reason(error)
                answers.append(missing)
            else:
                # An array may be a buffer that the next call fills again.
                answers.append(
                    [value.copy() if type(value) is np.ndarray else value for value in self._ordered(answer)]
                )
            if stop_criterion and stop_criterion.accepts(self._as_array(answers[-1:], 1))[0]:
                break
        return self._as_array(answers, len(answers)), reasons

    def _simulate_vectorised(
        self, call: Callable[..., Any], columns: list[Any], rows: int, stop_criterion: Criterion | None
    ) -> Outcome:
        """Call a vectorised function, on one row at a time if it must stop at the first accepted."""
        reasons: dict[int, str] = {}
        outputs = np.full((rows, len(self.summaries)), np.nan)
        size = 1 if stop_criterion else rows
        for first in range(0, rows, size):
            part = [c[first : first + size] if isinstance(c, np.ndarray) else c for c in columns]
            if "seed" in self._arguments:
                part[self._arguments.index("seed")] = int(part[self._arguments.index("seed")][0])
            try:
                answer = call(*part)
            except (Exception, SystemExit) as error:
                reasons |= dict.fromkeys(range(first, first + size), _reason(error))
                continue
            # An array has a row for each simulation, whereas `_ordered` takes an entry for each summary.
            answer = answer.reshape(len(answer), -1).T if isinstance(answer, np.ndarray) and answer.ndim else answer
            outputs[first : first + size] = self._as_array(self._ordered(answer), len(self.summaries), size).T
            if stop_criterion and stop_criterion.accepts(outputs[first : first + 1])[0]:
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
                columns = output_columns(list(map(str, answer.keys())), self.summaries, self.source)
                answer = list(answer.values()) if isinstance(answer, Mapping) else list(answer)
                return [answer[column] for column in columns]
        if isinstance(answer, float) or not (isinstance(answer, (tuple, list)) or np.ndim(answer)):
            answer = (answer,)
        if len(answer) != self._n_outputs:
            self._columns = output_columns(self.names, self.summaries, self.source, len(answer))
            self._n_outputs = len(answer)
        return [answer[column] for column in self._columns]

    def _as_array(self, answers: list[Any], rows: int, width: int | None = None) -> Floats:
        """Convert answers to an array, with NaN for any value that is not finite."""
        try:
            numbers = np.array(answers, float).reshape(rows, width or len(self.summaries))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self.source}: the function must give one number for each summary and simulation, and gave "
                f"{' '.join(repr(answers[-1]).split())[:80]}. Correct it."
            ) from error
        return np.where(np.isfinite(numbers), numbers, np.nan)
