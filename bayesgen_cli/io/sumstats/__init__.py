"""Files of summary statistics."""

from bayesgen_cli.io.sumstats.read import read_long_table, read_sumstats, read_traits, trait_name
from bayesgen_cli.io.sumstats.settings import SumStatsSettings

__all__ = ["SumStatsSettings", "read_long_table", "read_sumstats", "read_traits", "trait_name"]
