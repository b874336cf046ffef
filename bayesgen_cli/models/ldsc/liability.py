from bayesgen_cli.data.liability import Prevalence as Prevalence  # TEMPORARY
