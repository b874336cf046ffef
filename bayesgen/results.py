"""The result that a script gets, and the error that carries one which cannot be trusted."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import polars as pl

from bayesgen_cli.data import result as model
from bayesgen_cli.data.dropped import count_dropped

_ROWS_PRINTED = 12


@dataclass(frozen=True, repr=False)
class Result(model.Result):
    """The outcome of an analysis. It prints as a summary, and a notebook shows its report with the figures.

    Attributes
    ----------
    tables : dict of polars.DataFrame
        The command's tables by name, the main one first.
    draws : dict of numpy.ndarray
        Posterior draws by parameter, as chains by kept iterations.
    dropped : polars.DataFrame
        The kind, ID and reason of every record that was left out.
    warnings, failures : tuple of str
        What deserves a look, and why the tables cannot be trusted.
    methods : Methods
        A paragraph for a paper's methods section, with the keys of its citations.
    record : dict
        Facts about the fit, such as the numbers of samples and iterations.
    """

    @classmethod
    def of(cls, result: model.Result) -> Result:
        """Wrap what a model returned, with all its tables in memory."""
        values: dict[str, Any] = {field.name: getattr(result, field.name) for field in fields(result)}
        values["tables"] = dict(result.tables)
        return cls(**values)

    def __repr__(self) -> str:
        title = " ".join(str(self.record[key]) for key in ("subcommand", "model") if self.record.get(key))
        lines = [f"Result of bayesgen {title}".strip()]
        if self.tables:
            shown = "summary" if "summary" in self.tables else next(iter(self.tables))
            table = self.tables[shown].select(column.name for column in self.tables[shown] if column.count())
            style = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True, "tbl_rows": _ROWS_PRINTED}
            with pl.Config(**style):  # type: ignore[arg-type]
                lines.append(str(table.with_columns(pl.selectors.float().round_sig_figs(4))))
            sizes = (f"{name} ({table.height:,} rows)" for name, table in self.tables.items())
            lines.append(f"Tables: {', '.join(sizes)}.")
        if self.draws:
            chains, kept = next(iter(self.draws.values())).shape
            lines.append(f"Draws: {len(self.draws)} parameters, in {chains} chains of {kept:,}.")
        lines += [
            f"Dropped {count:,} of kind {kind}: {why}." for kind, why, count in count_dropped(self.dropped).rows()
        ]
        lines += [f"Warning: {text}" for text in self.warnings] + [f"Failed: {text}" for text in self.failures]
        return "\n".join(lines)

    def to_html(self) -> str:
        """Give the page that `bayesgen report` writes, with the estimates, figures and methods paragraph."""
        from bayesgen_cli.report import render_report

        return render_report(self)

    def _repr_html_(self) -> str:
        """Show the HTML report in a notebook."""
        # A frame keeps the page's styles apart from the notebook's.
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 48em; border: 0"></iframe>'

    def to_arviz(self) -> Any:
        """Give the draws to ArviZ, as an `xarray.DataTree` with the group `posterior`."""
        if not self.draws:
            raise ValueError("this result has no posterior draws. Use a method that runs chains.")
        try:
            from arviz_base import from_dict
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ. Install it with `pip install arviz`.") from error
        # Parameters may carry users' column names, and xarray would read a slash as a path.
        return from_dict({"posterior": {name.replace("/", "|"): draws for name, draws in self.draws.items()}})


class FitError(Exception):
    """A fit did not converge, or failed in part, where the shell would exit with status 3.

    Attributes
    ----------
    result : Result
        The fit's tables and draws. Its `failures` give the reasons.
    """

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return " ".join(self.result.failures)


def checked_result(result: model.Result | None, name: str, reword: Callable[[str], str]) -> Result:
    """Make a script's result from that of the command `name`, and raise `FitError` if it has failures.

    `reword` turns the options that a message names into Python keywords. A shard gives None, and gets no tables.
    """
    wrapped = Result({}) if result is None else Result.of(result)
    warnings, failures = (tuple(map(reword, messages)) for messages in (wrapped.warnings, wrapped.failures))
    wrapped = replace(wrapped, warnings=warnings, failures=failures, record={"subcommand": name, **wrapped.record})
    if failures:
        raise FitError(wrapped)
    return wrapped
