"""Any program as a simulator: it reads a line of parameters for each simulation, and writes a line of summaries.

A line of parameters is separated by tabs, in the order of `prior.names`. `names` are the program's output columns, and
`summaries` those that were observed. An `Outcome` is a row of the summaries for each simulation, with NaN for a
failure, and the reasons for failures by row.
"""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bayesgen_cli.base import stopping
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.problem import Outcome, Simulator, describe, output_columns
from bayesgen_cli.models.abc.settings import TIMEOUT
from bayesgen_kernels.arrays import Floats, Ints


def _number(cell: str) -> float:
    """Parse a cell of the simulator's output, which is NaN if it is not a number."""
    try:
        return float(cell)
    except ValueError:
        return np.nan


def own_files(command: Sequence[str], folder: str | Path) -> list[Path]:
    """List the scripts and data that a command names by a path from its folder."""
    return [Path(folder, word) for word in command if not os.path.isabs(word) and os.path.isfile(Path(folder, word))]


class Program(Simulator):
    """Runs a command in `folder`, once for each batch. The seed is in $BAYESGEN_SEED, and replaces `{seed}` in it."""

    def __init__(
        self,
        command: Sequence[str],
        names: Sequence[str] = (),
        folder: str | Path = ".",
        timeout: float = TIMEOUT,
        batch: int | None = None,
        source: str = "the simulator",
    ) -> None:
        self.command = tuple(command)
        self.names = tuple(names)
        self.folder = folder
        self.timeout = timeout
        self.batch, self.source = batch or 2000, source

    def identity(self) -> object:
        return self.command, [path.read_bytes() for path in own_files(self.command, self.folder)]

    def _call(self, parameters: Floats, seed: str) -> str:
        """Run the command on a batch of parameters, and give its standard output."""
        text = (
            ("\t".join(["%.17g"] * parameters.shape[1]) + "\n") * len(parameters) % tuple(parameters.ravel().tolist())
        )
        batch = f"on a batch of {len(parameters):,} that starts with {describe(self.prior.names, parameters[0])}"
        try:
            process = subprocess.Popen(
                [word.replace("{seed}", seed) for word in self.command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.folder,
                env=os.environ | {"BAYESGEN_SEED": seed},
                text=True,
                errors="replace",
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"{self.source}: cannot run {self.command[0]!r} ({error.strerror}). Correct it."
            ) from error
        with process:
            try:
                output, messages = process.communicate(text, self.timeout)
            except subprocess.TimeoutExpired as error:
                raise InputError(
                    f"{self.source}: the simulator gave no answer in {self.timeout:g} s {batch}. "
                    "Correct it, raise --timeout, or lower --batch."
                ) from error
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        if process.returncode and stopping.requested:
            sys.exit(stopping.STOPPED)  # The program had the signal too, and is not at fault.
        if process.returncode:
            last_message = "".join(f" It said: {line[:200]!r}." for line in messages.strip().splitlines()[-1:])
            raise InputError(
                f"{self.source}: the simulator ended with status {process.returncode} {batch}.{last_message} "
                "Correct it; --batch 1 finds the parameters."
            )
        return output

    def run(self, parameters: Floats, seeds: Ints, criterion: Criterion | None = None) -> Outcome:
        """Run the program on a batch, and parse its lines, allowing for a header and for R's row names."""
        lines = self._call(parameters, str(int(seeds[0]) >> 32)).replace('"', "").splitlines()
        rows = [cells for line in lines if (cells := line.removeprefix("[1]").replace(",", " ").split())]
        names = self.names
        if len(rows) == len(parameters) + 1 and all(np.isnan(_number(cell)) for cell in rows[0]):
            names = tuple(rows.pop(0))
            if all(len(cells) == len(names) + 1 and cells[0] == str(k) for k, cells in enumerate(rows, 1)):
                rows = [cells[1:] for cells in rows]  # R's row names.
        if len(rows) != len(parameters):
            raise InputError(
                f"{self.source}: the simulator wrote {len(rows):,} lines for {len(parameters):,} lines of parameters. "
                "Make it write one for each, or give --batch 1 if it reads only one."
            )
        # A line with one word that is no number, such as NA, is a failed simulation. All others must fit the names.
        widths = {len(cells) for cells in rows if len(cells) > 1 or not math.isnan(_number(cells[0]))}
        for width in sorted(widths) or [None]:  # type: ignore[list-item]
            try:
                columns = output_columns(names, self.summaries, self.source, width)
            except InputError as error:
                line = " ".join(next((cells for cells in rows if len(cells) == width), rows[0]))
                raise InputError(f"{error} One of its lines was read as {line[:80]!r}.") from error
        outputs = np.array(
            [[_number(cells[column] if cells[1:] else cells[0]) for cells in rows] for column in columns]
        ).T
        return np.where(np.isfinite(outputs), outputs, np.nan), {}
