"""Where the units of a run are executed. The subclasses that divide them among machines are in `shards`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bayesgen_cli.execution.stages import Preparation, Stages, Value


class Executor:
    """Runs every stage in this process."""

    resumes = False
    """Whether a sampler goes on from its checkpoint without being asked to."""

    def __init__(self) -> None:
        self.preparation = Preparation()
        self.identify: Callable[[], dict[str, Any]] = dict
        """Gives the run's settings and the stamps of the inputs that it has read so far."""

    def checkpoint_path(self, out: str | None) -> Path | None:
        """Name the checkpoint of a run with the prefix `out`. A run without a prefix has none."""
        return None if out is None else Path(f"{out}.checkpoint.h5")

    def execute(self, stages: Stages[Value]) -> Value | None:
        """Give the combined value, or None if another process will combine the outcomes."""
        return stages.run()


class Estimator(Executor):
    """Serves a run that is only being timed, and so must touch no checkpoint."""

    BUDGET_SECONDS = 3.0

    def checkpoint_path(self, out: str | None) -> None:
        return None
