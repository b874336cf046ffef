"""Writing ldsc's own files beside a result's tables."""

from pathlib import Path
from typing import TYPE_CHECKING

from bayesgen_cli.base.atomic import Stage
from bayesgen_cli.commands.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.io.ldsc.write import Writers


def finish(run: Run, result: "Result", writers: "Writers") -> None:
    def write_more(stage: Stage) -> None:
        for ending, write in writers.items():
            write(stage(Path(f"{run.out}{ending}")))

    run.finish(result, write_more=write_more)
