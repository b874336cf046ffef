"""`verify`, which tests the calibration of the named methods and gives a `Result`.

A *replicate* is one simulation and fit. A *check* is one parameter of one method, judged over the replicates. A fit
that reports a failure (exit status 3) is *refused*, and is left out as a user would leave it out.

`Replicates` holds one method's `observations` (the truth's rank, and whether an interval covered it), the number
`attempted`, and the numbers of those `refused`. `judge` gives a check's verdict by sequential tests, so replicates can
be added until it is decided. `false_alarm` is the probability of failing a calibrated method.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.models.verify.catalogue import choose_methods, find_case
from bayesgen_cli.models.verify.judge import Verdict, judge
from bayesgen_cli.models.verify.simulations import BATCH_SIZE, CHECK_COLUMNS, Replicates, batches, by_method, simulator

TABLES = ("calibration", "ranks")
FALSE_ALARM = 0.01
"""The largest probability that any check fails, in a run whose methods are all calibrated."""
MIN_REPLICATES = 10
MAX_REPLICATES = 1_000_000
FULL_RUN_CAP = 5_000
"""Telling a coverage of 90% from the 93% that an approximate method may have takes about 2,300 replicates."""
_MAX_REFUSED = 0.2
"""A method cannot be judged if over this fraction of its fits report a failure."""

_CALIBRATION = pl.Schema(
    CHECK_COLUMNS
    | {"replicates": pl.Int64()}
    | dict.fromkeys(("coverage", "lower", "upper", "mean_rank", "p", "neg_log10_p"), pl.Float64())
    | {"passed": pl.Boolean(), "verdict": pl.String(), "refused": pl.Int64()}
)
_METHODS = Methods(
    "Data were simulated from each model and fitted again. Where the truth was drawn from the prior, its ranks among "
    "the posterior draws were tested for uniformity (simulation-based calibration), and each 95% interval was tested "
    "for its coverage, by sequential likelihood-ratio tests.",
    ("talts2018",),
)
_IS_FAILED, _IS_UNDECIDED = (pl.col("verdict") == verdict.value for verdict in (Verdict.FAILED, Verdict.UNDECIDED))


def _too_many_refused(simulated: Replicates) -> bool:
    """Say whether too many fits failed. Two more are allowed, so that a run of ten does not fail by chance."""
    return len(simulated.refused) > _MAX_REFUSED * simulated.attempted + 2 or simulated.observations.is_empty()


def _checks(simulated: Replicates, false_alarm: float) -> pl.DataFrame:
    """Give one method's rows of `calibration`. Its checks share its probability of a false alarm equally."""
    parameters = simulated.observations.partition_by(*CHECK_COLUMNS)
    rows = []
    for observations in parameters:
        judgement = judge(observations, false_alarm / len(parameters))
        verdict = Verdict.FAILED if _too_many_refused(simulated) else judgement.verdict
        rows.append(
            observations.select(*CHECK_COLUMNS).row(0, named=True)
            | asdict(judgement)
            | {"replicates": observations["replicate"].n_unique(), "refused": len(simulated.refused)}
            | {"verdict": verdict.value, "passed": verdict is Verdict.PASSED}
        )
    return pl.DataFrame(rows, _CALIBRATION).with_columns(neg_log10_p=(1 / pl.col("p").clip(1e-300)).log10())


def _plan_counts(counts: Mapping[str, int], seed: int, threads: int) -> Stages[dict[str, Replicates]]:
    """Plan a set number of replicates of each method. Shards may divide the batches."""
    wanted = [batch for method, count in counts.items() for batch in batches(method, 0, count, seed)]
    log.info(f"Fitting {sum(counts.values()):,} simulations of {len(counts)} method{'s' * (len(counts) > 1)}.")

    def run_batches(numbers: Sequence[int]) -> Iterator[Replicates]:
        workers = max(1, min(threads, len(numbers)))
        with simulator(workers) as simulate, progress("Batches of simulations") as update:
            for done, simulated in enumerate(map_in_order(simulate, (wanted[k] for k in numbers), workers), 1):
                update(done, len(numbers))
                yield simulated

    return Stages("simulations", len(wanted), run_batches, by_method)


def _next_total(done: int) -> int:
    """Add about a tenth, so that a long run is judged only now and then, and a round has work for many threads."""
    return min(FULL_RUN_CAP, done + BATCH_SIZE * max(2, done // (10 * BATCH_SIZE)))


def _simulate_until_decided(
    methods: Sequence[str], false_alarm: float, seed: int, threads: int
) -> Iterable[Replicates]:
    """Add replicates in rounds. A method stops by its own observations alone, whatever the threads or shards."""
    so_far: dict[str, Replicates] = {}
    wanted = [batch for method in methods for batch in batches(method, 0, find_case(method).replicates, seed)]
    with simulator(threads) as simulate, progress("Batches of simulations planned so far") as update:
        done = 0
        while wanted:
            planned, parts = done + len(wanted), []
            for part in map_in_order(simulate, wanted, threads):
                parts.append(part)
                done += 1
                update(done, planned)
            so_far = by_method([*so_far.values(), *parts])
            wanted = []
            for method in dict.fromkeys(part.method for part in parts):
                if _checks(so_far[method], false_alarm).filter(_IS_UNDECIDED).height:
                    attempted = so_far[method].attempted
                    wanted += batches(method, attempted, _next_total(attempted), seed)
    return so_far.values()


def _plan_full_run(
    methods: Sequence[str], false_alarm: float, seed: int, threads: int
) -> Stages[dict[str, Replicates]]:
    """Plan a run until every check has a verdict. Shards divide the methods, since the replicates are not known."""
    log.info(f"Simulating {len(methods)} method{'s' * (len(methods) > 1)} until every check has a verdict.")
    return Stages(
        "simulations",
        len(methods),
        lambda numbers: _simulate_until_decided([methods[k] for k in numbers], false_alarm, seed, threads),
        by_method,
    )


def _failures(simulated: Replicates, checks: pl.DataFrame, full_run: bool) -> Iterator[str]:
    """Describe each of a method's checks that failed, or that a full run left undecided."""
    method = simulated.method
    if _too_many_refused(simulated):
        yield (
            f"{len(simulated.refused)} of the {simulated.attempted} fits of {method} ended with status 3, "
            "so it could not be judged."
        )
        return
    for parameter, coverage, p in checks.filter(_IS_FAILED).select("parameter", "coverage", "p").rows():
        covers = "" if coverage is None else f"coverage {coverage:.1%}, "
        yield (
            f"{method} is not calibrated for {parameter} ({covers}p = {p:.2g}). "
            "If it fails with another --seed too, do not rely on it."
        )
    for parameter in checks.filter(_IS_UNDECIDED & full_run)["parameter"]:
        yield (
            f"{method} has no verdict for {parameter} after {simulated.attempted:,} replicates, so it is probably a "
            f"little worse than it claims. Give --replicates {4 * simulated.attempted} to settle it."
        )


def _undecided_warnings(calibration: pl.DataFrame, quick: bool) -> tuple[str, ...]:
    """Warn of the checks that a run of fixed length could not decide."""
    undecided = calibration.filter(_IS_UNDECIDED).height
    count = (
        f"{undecided} of the {calibration.height} checks have too few replicates to tell whether they are calibrated"
    )
    if quick:
        return (f"this was only a smoke test: {count}. Leave out --quick for a verdict on each.",)
    return (f"{count}. Leave out --replicates for a verdict on each.",) if undecided else ()


def plan_verify(
    methods: Sequence[str] = (),
    replicates: int | None = None,
    *,
    quick: bool = False,
    seed: int = 1,
    threads: int = 1,
    false_alarm: float = FALSE_ALARM,
) -> Stages[Result]:
    """Check these methods, or all. The tables are `calibration` and `ranks`.

    A full run adds replicates until every check has passed or failed. `replicates` sets their number instead, and
    `quick` makes a smoke test of 10 to 40. With several threads, a script needs `if __name__ == "__main__"`.

    Shards divide the methods in a full run, and otherwise the batches of replicates.
    """
    if replicates is not None and not MIN_REPLICATES <= replicates <= MAX_REPLICATES:
        raise SettingError(f"--replicates is {replicates}. Give {MIN_REPLICATES} to {MAX_REPLICATES:,}.")
    if replicates is not None and quick:
        raise SettingError("--quick sets the number of replicates. Give it or --replicates.")
    chosen = choose_methods(methods)
    full_run = replicates is None and not quick
    false_alarm_each = false_alarm / len(chosen)
    if full_run:
        stages = _plan_full_run(chosen, false_alarm_each, seed, threads)
    else:
        counts = {method: replicates or max(MIN_REPLICATES, find_case(method).replicates // 10) for method in chosen}
        stages = _plan_counts(counts, seed, threads)
    return stages.then(lambda runs: _summarise(list(runs.values()), false_alarm_each, full_run, quick))


def _summarise(runs: Sequence[Replicates], false_alarm_each: float, full_run: bool, quick: bool) -> Result:
    """Judge every check of every method, and say which failed or are undecided."""
    checks = [_checks(run, false_alarm_each) for run in runs]
    calibration = pl.concat(checks)
    refused = [f"{run.method}:{number}" for run in runs for number in run.refused]
    return Result(
        {"calibration": calibration, "ranks": pl.concat(run.observations for run in runs)},
        dropped=dropped_rows("replicate", refused, "its fit ended with status 3") if refused else nothing_dropped(),
        methods=_METHODS,
        failures=tuple(
            text for run, run_checks in zip(runs, checks, strict=True) for text in _failures(run, run_checks, full_run)
        ),
        warnings=() if full_run else _undecided_warnings(calibration, quick),
    )


verify = run_whole(plan_verify)
