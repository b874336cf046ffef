"""Reading many studies, so that one that cannot be used does not stop the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from bayesgen_cli.base.errors import InputError, SettingError

if TYPE_CHECKING:
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.sumstats import SumStats

Prepared = TypeVar("Prepared")


def load_usable_studies(
    studies: Iterator["SumStats"], names: list[str], prepare: Callable[["SumStats"], Prepared], first_needed: bool
) -> tuple[dict[int, Prepared], dict[str, InputError]]:
    """Prepare each study, and give those that can be used by number, and the errors of the others by name.

    An error is raised at once if it would leave fewer than two studies, or if it is the first's and `first_needed`.
    """
    loaded, errors = {}, {}
    for number, name in enumerate(names):
        try:
            loaded[number] = prepare(next(studies))
        except InputError as error:
            errors[name] = error
            if isinstance(error, SettingError) or len(names) - len(errors) < 2 or (first_needed and number == 0):
                raise
    return loaded, errors


def with_study_failures(result: "Result", errors: dict[str, InputError]) -> "Result":
    """Add a failure to the result for each study that could not be used."""
    return replace(
        result, failures=(*(f"{name} is left out. {error}" for name, error in errors.items()), *result.failures)
    )
