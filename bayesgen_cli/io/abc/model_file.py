"""A user's model: priors and a simulator, in TOML."""

import contextlib
import importlib.util
import shlex
import sys
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesgen_cli.base.errors import InputError, examples

_KEYS = {"python": str, "program": (str, list), "summaries": list, "vectorised": bool}


@dataclass(frozen=True)
class ModelFile:
    """The contents of a model file. The simulator is either a `command`, or a `function` in a Python `script`."""

    path: Path
    priors: dict[str, str]
    summaries: tuple[str, ...]
    vectorised: bool
    command: tuple[str, ...]
    script: Path | None
    function: str

    def load_function(self) -> Callable[..., Any]:
        """Run the script, as `import` would, and give its simulator function."""
        assert self.script is not None
        name = f"bayesgen_model_{self.script.stem}"
        spec = importlib.util.spec_from_file_location(name, self.script)
        if spec is None or spec.loader is None or not self.script.is_file():
            raise InputError(f"{self.path}: {self.script} is no Python file. Its path starts from this file's folder.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(self.script.parent.resolve()))
        try:
            with contextlib.redirect_stdout(sys.stderr):
                spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.script}: loading it gave {type(error).__name__}: {error}. Correct it.") from error
        if not callable(function := getattr(module, self.function, None)):
            raise InputError(f"{self.script}: there is no function {self.function!r}. Correct `python` in {self.path}.")
        return function


def read_model(path: str | Path) -> ModelFile:
    """Read a TOML file with the tables [priors] and [simulator]. No code is run."""
    path = Path(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: this is not valid TOML in UTF-8: {error}. Correct that place.") from error
    priors, simulator = document.pop("priors", {}), document.pop("simulator", None)
    if document or not (isinstance(priors, dict) and isinstance(simulator, dict)):
        raise InputError(f"{path}: a model has a table [priors] and a table [simulator], and nothing else.")
    if wrong := [key for key, value in simulator.items() if not isinstance(value, _KEYS.get(key, ()))]:  # type: ignore[arg-type]
        raise InputError(
            f"{path}: [simulator] has an unknown key or type in {examples(wrong)}. Keys: {', '.join(_KEYS)}."
        )
    program, python = simulator.get("program", []), simulator.get("python", "")
    if bool(program) == bool(python) or (program and "vectorised" in simulator):
        raise InputError(f'{path}: give either python = "FILE.py:FUNCTION", which may be vectorised, or a program.')
    try:
        command = shlex.split(program) if isinstance(program, str) else program
    except ValueError as error:
        raise InputError(f"{path}: a quote in `program` is not closed. Close it.") from error
    script, _, function = python.rpartition(":") if ":" in python else (python, "", "simulate")
    return ModelFile(
        path,
        {name: str(text) for name, text in priors.items()},
        tuple(map(str, simulator.get("summaries", ()))),
        simulator.get("vectorised", False),
        tuple(map(str, command)),
        path.parent / script if python else None,
        function,
    )
