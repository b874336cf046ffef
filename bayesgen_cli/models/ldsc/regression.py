from bayesgen_cli.models.ld.score_regression import Response as Response  # TEMPORARY
from bayesgen_cli.models.ld.score_regression import regress as regress
