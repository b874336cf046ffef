"""The table that `check` prints."""

from collections.abc import Sequence

import polars as pl

from bayesgen_cli.data.dropped import count_dropped
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait

Finding = tuple[str, str, object]
"""A finding is a topic, an item and its value."""


def findings_result(findings: Sequence[Finding], dropped: pl.DataFrame, warnings: Sequence[str] = ()) -> Result:
    """Make the table `findings`, with a row added for each kind of record that would be dropped."""
    dropped_counts = [
        ("dropped", f"{kind}: {reason}", count) for kind, reason, count in count_dropped(dropped).iter_rows()
    ]
    rows = [(topic, item, str(value)) for topic, item, value in (*findings, *dropped_counts)]
    table = pl.DataFrame(rows, ["topic", "item", "value"], orient="row")
    return Result({"findings": table}, dropped=dropped, warnings=tuple(warnings))


def trait_findings(trait: Trait) -> list[Finding]:
    """List a trait's counts of samples, and its cases and controls or its mean, SD and range."""
    values = trait.values[trait.analysed]
    if trait.binary:
        distribution = {"type": "binary", "cases": int(values.sum()), "controls": int((1 - values).sum())}
    else:
        numbers = {"mean": values.mean(), "sd": values.std(ddof=1), "lowest": values.min(), "highest": values.max()}
        distribution = {"type": "quantitative"} | {item: f"{value:.6g}" for item, value in numbers.items()}
    counts = {"samples_analysed": values.size, "samples_only_predicted": trait.values.size - values.size}
    return [("trait", item, value) for item, value in ({"name": trait.name} | counts | distribution).items()]
