from bayesgen_cli.inference.meta_analysis import Effects as Effects  # TEMPORARY
from bayesgen_cli.inference.meta_analysis import pooled as pooled
