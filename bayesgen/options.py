"""How an analysis declares its options, once for Python and the shell alike.

Each option is an attribute of an `Options` class. Its one declaration gives the keyword and its type in Python, the
flag and its help in the shell, the default, and the check of its value. click supplies the checks of simple values.
Nothing here may import a numerical library, since `--help` loads it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeAlias, TypeVar, dataclass_transform, overload

import click

from bayesgen_cli.base.errors import SettingError, flag

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.methylation import Methylation
    from bayesgen_cli.data.result import Result
    from bayesgen_cli.data.sumstats import SumStats

Given = TypeVar("Given")
Value = TypeVar("Value")
Settings = TypeVar("Settings")


class ArrayLike(Protocol):
    """A numpy array, or a pandas or polars frame or series."""

    def __array__(self) -> Any: ...


FilePath: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = "FilePath | ArrayLike | Sequence[Any] | Mapping[str, Any] | Result"
"""A file, a table in memory, or the result of another analysis, which stands for its main table."""
Source: TypeAlias = "Table | Genotypes | LDPanel | Methylation | SumStats | Callable[..., Any]"
"""A table, an object from one of the readers, or a simulator for `abc`."""


class Loaded(str):
    """Stands among file names for an object that a reader has already made, such as `Genotypes`."""

    value: Any

    def __new__(cls, name: str, value: Any) -> Loaded:
        loaded = super().__new__(cls, name)
        loaded.value = value
        return loaded


def already_loaded(names: Sequence[str | None]) -> Any:
    """Give the object that these names stand for, or None if they name files."""
    if len(names) > 1 and any(isinstance(name, Loaded) for name in names):
        raise SettingError("an object in memory cannot be joined with other inputs here. Give it alone.")
    return names[0].value if names and isinstance(names[0], Loaded) else None


@dataclass(frozen=True)
class Option(Generic[Given, Value]):
    """One option. A caller gives a `Given`, and the analysis reads a checked `Value`."""

    help: str
    default: Any = None
    kind: click.ParamType = click.STRING
    """Checks each value that is given."""
    convert: Callable[[Any], Any] | None = None
    """Makes the final value from the checked one, or from a tuple of them if the option is `repeatable`."""
    repeatable: bool = False
    n_values: int = 1
    """How many values follow each use of a repeatable option. The analysis gets those of all its uses in one tuple."""
    required: bool = False
    metavar: str | None = None
    shown_default: str | None = None
    """Describes the default in words, where it depends on the data or on other options."""
    aliases: tuple[str, ...] = ()
    """Further flags, such as those of the programs that users come from."""
    spelling: str | None = None
    """The flag, if it is not simply the keyword with hyphens."""
    argument: str | None = None
    """The name of a positional argument that the shell also takes for this option, such as `files`."""
    required_in_shell: bool = False
    """The shell has nowhere else to put the results, whereas Python returns them."""
    negatable: bool = False
    """The shell also has a `--no-` form of this switch."""
    bare_value: str | None = None
    """The value that the flag stands for when it is typed alone."""
    reads_files: bool = False
    accepted: str = ""
    """What Python accepts, in words, for the docstring."""
    name: str = ""

    def __set_name__(self, _owner: type, name: str) -> None:
        object.__setattr__(self, "name", name)

    if TYPE_CHECKING:  # At run time the value is in the instance's dictionary.

        @overload
        def __get__(self, instance: None, owner: type) -> Option[Given, Value]: ...
        @overload
        def __get__(self, instance: object, owner: type) -> Value: ...
        def __get__(self, instance: object, owner: type) -> Any: ...
        def __set__(self, instance: object, value: Given) -> None: ...

    @property
    def flag(self) -> str:
        return self.spelling or flag(self.name)

    @property
    def is_switch(self) -> bool:
        return self.kind is click.BOOL

    def but(self, **changes: Any) -> Any:
        """Copy the declaration with some changes, for an analysis in which the option has another role."""
        return replace(self, **changes)

    def as_text(self, given: Any) -> str | list[str]:
        """Spell what a caller gave as the shell would have it, so that Python meets the same checks."""
        if self.repeatable:
            return [self._one_as_text(item) for item in self.flattened(_items(given))]
        if self.kind is click.STRING and "," in (self.metavar or ""):
            return ",".join(map(self._one_as_text, _items(given)))
        return self._one_as_text(given)

    def flattened(self, items: Iterable[Any]) -> list[Any]:
        """Put the values of all the uses of an option in one list, if each use has several."""
        if self.n_values == 1:
            return list(items)
        groups = [item if isinstance(item, list | tuple) else [item] for item in items]
        values = [value for group in groups for value in group]
        if len(values) % self.n_values or {len(group) for group in groups} - {1, self.n_values}:
            raise SettingError(f"{self.flag} takes {self.metavar} for each. Give {self.n_values} values each time.")
        return values

    def _one_as_text(self, given: Any) -> str:
        """Write one value that was given in Python as it would be typed in the shell."""
        if isinstance(given, list | tuple | Mapping):
            raise SettingError(f"{self.flag} takes one value, not several. Give one.")
        if isinstance(given, str | os.PathLike):
            return os.fspath(given)
        return "NA" if given is None else str(given)

    def check(self, typed: str | list[str]) -> Any:
        """Turn text into the value that the analysis reads, or stop and name the option."""
        try:
            value = tuple(map(self._check_one, typed)) if isinstance(typed, list) else self._check_one(typed)
            return self.convert(value) if self.convert else value
        except click.BadParameter as error:
            raise SettingError(f"Invalid value for '{self.flag}': {error.message}") from None

    def _check_one(self, typed: str) -> Any:
        """Convert and check one typed value. An input that is already in memory passes unchanged."""
        return typed if isinstance(typed, Loaded) else self.kind(typed)


def _items(given: Any) -> Iterable[Any]:
    """List the values of an option that takes several. A mapping stands for items of the form `KEY=VALUE`."""
    if isinstance(given, Mapping):
        return [f"{key}={value}" for key, values in given.items() for value in _items(values)]
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


Plain: TypeAlias = Option[Value, Value]
Switch: TypeAlias = Option[bool, bool]
Text: TypeAlias = Option[str | None, str | None]
Texts: TypeAlias = Option[str | float | Sequence[str | float | None] | Mapping[str, Any] | None, tuple[str, ...]]
Numbers: TypeAlias = Option[str | float | Sequence[float] | None, tuple[float, ...] | None]
DefaultNumbers: TypeAlias = Option[str | float | Sequence[float], tuple[float, ...]]
File: TypeAlias = "Option[Source | None, str | None]"
RequiredFile: TypeAlias = "Option[Source, str]"
Files: TypeAlias = "Option[Source | None, tuple[str, ...]]"


def switch(help: str, default: bool | None = False, **extra: Any) -> Any:
    """Declare an option that is on or off."""
    return Option(help, default, click.BOOL, accepted="bool", **extra)


def integer(
    help: str, default: int | None = None, low: int | None = None, high: int | None = None, **extra: Any
) -> Any:
    """Declare a whole number, with optional limits that it may equal."""
    kind = click.INT if low is None and high is None else click.IntRange(low, high)
    return Option(help, default, kind, accepted="int", **extra)


def number(
    help: str,
    default: float | None = None,
    low: float | None = None,
    high: float | None = None,
    exclusive: bool = False,
    **extra: Any,
) -> Any:
    """Declare a number, with optional limits that it may equal unless they are `exclusive`."""
    kind = click.FLOAT if low is None and high is None else click.FloatRange(low, high, exclusive, exclusive)
    return Option(help, default, kind, accepted="float", **extra)


def choice(help: str, choices: Iterable[Any], default: Any = None, **extra: Any) -> Any:
    """Declare an option that takes one of a few values, in any letter case."""
    listed = list(choices)
    accepted = "{" + ", ".join(map(repr, listed)) + "}"
    return Option(help, default, click.Choice(listed, case_sensitive=False), accepted=accepted, **extra)


def text(help: str, metavar: str = "NAME", default: str | None = None, **extra: Any) -> Any:
    """Declare one piece of text, such as a column's name."""
    return Option(help, default, metavar=metavar, **{"accepted": "str", **extra})


def texts(help: str, metavar: str, default: Any = (), **extra: Any) -> Any:
    """Declare a repeatable option, whose values are kept whole."""
    return Option(help, default, metavar=metavar, repeatable=True, **{"accepted": "str or list of str", **extra})


def names(help: str, metavar: str = "NAME,...", default: Any = (), **extra: Any) -> Any:
    """Declare a list whose items may be repeated options, or be separated by commas."""
    return texts(help, metavar, default, **{"convert": split_at_commas, **extra})


def numbers(help: str, metavar: str, default: Sequence[float] | None = None, **extra: Any) -> Any:
    """Declare a list of numbers, which the shell separates by commas."""
    extra = {"shown_default": listed(default) if default else None, "convert": _parse_numbers, **extra}
    return Option(help, default, metavar=metavar, accepted="float or list of float", **extra)


def file(help: str, metavar: str = "FILE", **extra: Any) -> Any:
    """Declare one input file, for which Python may give a table in memory."""
    return Option(help, metavar=metavar, reads_files=True, **{"accepted": "path or frame", **extra})


def files(help: str, metavar: str = "FILE", **extra: Any) -> Any:
    """Declare any number of input files, all of which apply."""
    extra = {"accepted": "path or frame, or a list of them", **extra}
    return Option(help, (), metavar=metavar, repeatable=True, reads_files=True, **extra)


def listed(values: Iterable[float]) -> str:
    """Write numbers with commas between them."""
    return ",".join(f"{value:g}" for value in values)


def split_at_commas(given: Sequence[str]) -> tuple[str, ...]:
    """Join the items of a repeated option, each of which may be a list with commas."""
    items = tuple(item.strip() for text in given for item in text.split(",") if item.strip())
    if given and not items:
        raise click.BadParameter("the list is empty.")
    return items


def split_in_lower_case(given: Sequence[str]) -> tuple[str, ...]:
    """Do as `split_at_commas`, for names whose letter case does not matter."""
    return tuple(item.lower() for item in split_at_commas(given))


def _parse_numbers(given: str) -> tuple[float, ...]:
    """Parse a list of numbers with commas between them."""
    try:
        return tuple(map(float, given.split(",")))
    except ValueError:
        raise click.BadParameter(
            f"{given!r} is not a list of numbers with commas between them, as in 1.5,13."
        ) from None


def columns_by_role(given: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Parse the values of `--column ROLE=NAME` into the name of the column for each role."""
    columns: dict[str, str] = {}
    for item in given:
        role, _, name = (part.strip() for part in item.partition("="))
        role = role.lower().replace("-", "_")
        if not name or columns.setdefault(aliases.get(role, role), name) != name:
            raise SettingError(
                f"Invalid value for '--column': {item!r}: give ROLE=NAME, such as effect_allele=A1, once for each role."
            )
    return columns


@dataclass_transform(kw_only_default=True)
class _Typed:
    """Tells type checkers that each attribute of a subclass is a keyword of its constructor."""


class Options(_Typed):
    """The checked options of one call. A class gains a shared group of options by inheriting from that group."""

    SHOWN_LAST: ClassVar[bool] = False
    """The group's options come after an analysis's own in its help."""

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option[Any, Any]]:
        """Give the options by keyword, in the order of the help: those of the groups first, then the class's own."""

        def with_bases(group: type) -> list[type]:
            return [*(each for base in group.__bases__ for each in with_bases(base)), group]

        groups = sorted(with_bases(cls), key=lambda group: vars(group).get("SHOWN_LAST", False))
        names = (name for group in groups for name, value in vars(group).items() if isinstance(value, Option))
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def checked(cls: type[Value], keywords: Mapping[str, Any]) -> Value:
        """Check each of these keywords, which are the options' own names, and give the others their defaults.

        None counts as not given, and so does a switch that is left off.
        """
        options: Any = object.__new__(cls)
        vars(options)["_given"] = given = {}
        for name, option in options.declared().items():
            vars(options)[name] = option.default
            typed = [] if keywords.get(name) is None else option.as_text(keywords[name])
            if typed != []:
                value = option.check(typed)
                if value or not option.is_switch or option.negatable:
                    vars(options)[name], given[name] = value, typed
            if option.required and name not in given:
                raise SettingError(f"Missing option '{option.flag}'.")
        return options

    @property
    def keywords(self) -> dict[str, str | list[str]]:
        """The options that the caller gave, as text."""
        return vars(self)["_given"]

    def values(self) -> dict[str, Any]:
        """Give every option's value as JSON, for the run record."""
        return json.loads(json.dumps({name: getattr(self, name) for name in self.declared()}, default=str))

    def given(self, *names: str) -> list[str]:
        """List the flags of those of these options that the caller gave."""
        return [self.declared()[name].flag for name in names if name in self.keywords]

    def changed(self, group: type[Options], but: Sequence[str] = ()) -> list[str]:
        """List the flags of the options of a group that are not at their defaults."""
        options = (self.declared()[name] for name in group.declared() if name not in but)
        return [option.flag for option in options if getattr(self, option.name) != option.default]

    def refuse(self, condition: object, reason: str, *names: str) -> None:
        """Stop if `condition` holds and one of these options was given. `reason` follows its flag in the message."""
        if not condition:
            return
        for name in names:
            for given in self.given(name):
                negated = self.declared()[name].negatable and not getattr(self, name)
                raise SettingError(f"{given.replace('--', '--no-') if negated else given} {reason}. Leave it out.")

    def settings(self, kind: type[Settings], **extra: Any) -> Settings:
        """Fill a model's dataclass from the options of the same names, and from `extra`.

        A value that is None or an empty list leaves the dataclass's default.
        """
        names = (field.name for field in fields(kind) if field.name in self.declared())  # type: ignore[arg-type]
        values = {name: getattr(self, name) for name in names} | extra
        return kind(**{name: value for name, value in values.items() if value is not None and value != ()})
