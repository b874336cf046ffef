from bayesgen_cli.models.ld.ldak_settings import COMPUTED_WEIGHTS as COMPUTED_WEIGHTS  # TEMPORARY
from bayesgen_cli.models.ld.ldak_settings import DEFAULT_ALPHA as DEFAULT_ALPHA
from bayesgen_cli.models.ld.ldak_settings import check_alpha as check_alpha
