"""The errors that bad input raises. `FitError`, for a fit that cannot be trusted, is in `results`."""

from bayesgen_cli import __version__ as __version__
from bayesgen_cli.base.errors import InputError as InputError
from bayesgen_cli.base.errors import SettingError as SettingError
