"""`report`: one HTML page about a finished run."""

import logging
import os
from pathlib import Path

from bayesgen.options import FilePath
from bayesgen_cli.base.atomic import check_replaceable, check_writable, staging
from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log


def report(prefix: FilePath) -> Path:
    """Write `PREFIX.html` from the files of the run whose `out` was `prefix`, and give the page's path."""
    prefix = os.fspath(prefix)
    if not Path(f"{prefix}.json").exists():
        # A shell's completion gives these endings.
        prefix = prefix.removesuffix(".json").removesuffix(".")
    if not Path(f"{prefix}.json").is_file():
        raise InputError(f"{prefix}.json: there is no such run record. Give the --out prefix of a finished run.")
    # matplotlib remarks on a read-only home, and on building its font cache.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from bayesgen_cli.io.result import read_result
    from bayesgen_cli.report import render_report

    result, page = read_result(prefix), Path(f"{prefix}.html")
    check_writable([page], [source["path"] for source in result.record.get("inputs", [])])
    check_replaceable(page, b"<title>bayesgen ")
    # A path's bytes need not be UTF-8.
    content = render_report(result).encode(errors="backslashreplace")
    with staging() as stage:
        stage(page).write_bytes(content)
    log.info(f"Wrote {page}")
    return page
