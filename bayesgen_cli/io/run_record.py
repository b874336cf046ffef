"""The run record, `PREFIX.json`: its format, and the checksums by which it names files."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bayesgen_cli.base.errors import InputError

RECORD_KIND = "bayesgen run record"
RECORD_VERSION = 1

Record = dict[str, Any]


def describe_file(path: Path) -> dict[str, Any]:
    """Give a file's size and checksum."""
    import hashlib

    import xxhash

    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, xxhash.xxh3_128)
    return {"bytes": path.stat().st_size, "xxh3_128": digest.hexdigest()}


def job_of(record: Mapping[str, Any]) -> str:
    """Name a run's command as part of a file name, as in `ldsc-h2`. A script's result is named by its main table."""
    return job_name(str(record.get("subcommand") or next(iter(record["tables"]), "result")))


def job_name(subcommand: str) -> str:
    """Spell a command's name so that it can be part of a file name."""
    return re.sub("[^a-z0-9]+", "-", subcommand.lower())


def read_record(prefix: str) -> Record:
    """Read the record of the run with this prefix, or say why it cannot be used."""
    path = Path(f"{prefix}.json")
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.get("format") != RECORD_KIND:
        raise InputError(f"{path}: this is not a whole bayesgen run record. Give the --out prefix of a finished run.")
    if record["format_version"] > RECORD_VERSION:
        raise InputError(f"{path}: a newer release wrote this record. Upgrade bayesgen.")
    return record


def write_record(record: Mapping[str, Any], path: Path) -> None:
    """Write a run record as indented JSON."""
    path.write_text(json.dumps(record, indent=2, default=str) + "\n")
