"""Writing FASTA."""

from collections.abc import Iterable
from pathlib import Path

_WIDTH = 100


def write_fasta(path: Path, records: Iterable[tuple[str, str]]) -> None:
    """Write (name, sequence) pairs. Spaces in a name become underscores, since readers end a name at a space."""
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for name, text in records:
            file.write(f">{'_'.join(name.split())}\n")
            file.writelines(f"{text[start : start + _WIDTH]}\n" for start in range(0, len(text), _WIDTH))
