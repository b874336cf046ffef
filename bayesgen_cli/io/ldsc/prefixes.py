"""ldsc names a set of files by a prefix, with the chromosome at its end or in place of `@`."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bayesgen_cli.base.errors import InputError

SCORES, ANNOT, FRQ = ".l2.ldscore", ".annot", ".frq"
ALL_COUNTS, COMMON_COUNTS = ".l2.M", ".l2.M_5_50"
_HUMAN_AUTOSOMES = 22


@dataclass(frozen=True)
class LdscPrefix:
    """A set of ldsc's files, as the user named it."""

    text: str
    by_chromosome: bool
    option: str
    """This is the option that gave it, for messages."""

    @cached_property
    def pattern(self) -> str:
        """Return the files' name without its ending, with `@` where the chromosome goes."""
        text = os.path.expanduser(self.text)
        if not self.by_chromosome:
            return re.sub(r"(\.l2\.ldscore|\.frq)(\.gz)?$", "", text)
        if "@" in text:
            return text
        in_folder = os.path.isdir(text) and not glob.glob(f"{glob.escape(text)}[0-9]*.*")
        return f"{os.path.join(text, '') if in_folder else text}@"

    def stem(self, chromosome: int | None) -> str:
        """Return one chromosome's name without its ending. None stands for a file of all chromosomes."""
        return self.pattern if chromosome is None else self.pattern.replace("@", str(chromosome))

    def find(self, chromosome: int | None, ending: str) -> Path | None:
        """Return the file with this ending, gzipped or not, or None."""
        paths = (Path(f"{self.stem(chromosome)}{ending}{packing}") for packing in (".gz", ""))
        return next((path for path in paths if path.exists()), None)

    def file(self, chromosome: int | None, ending: str, cure: str = "") -> Path:
        """Return the file with this ending, or stop with `cure` if it is missing."""
        if (path := self.find(chromosome, ending)) is not None:
            return path
        which = "the file" if chromosome is None else f"chromosome {chromosome}'s file"
        raise InputError(f"{self.stem(chromosome)}{ending}[.gz]: {which} is missing. {cure or f'Check {self.option}.'}")

    def present(self) -> list[int]:
        """List the chromosomes that have scores or counts."""
        endings = (SCORES, ALL_COUNTS, COMMON_COUNTS)
        return [number for number in range(1, 100) if any(self.find(number, ending) for ending in endings)]

    def chromosomes(self, chosen: Sequence[int] = ()) -> Sequence[int | None]:
        """List the chromosomes that ought to be there: those `chosen`, or all from 1 up, unless there is only one."""
        if not self.by_chromosome:
            return [None]
        if chosen:
            return chosen
        if not (present := self.present()):
            raise InputError(
                f"{self.stem(1)}{SCORES}.gz: there is no such file, for any chromosome. Give {self.option} the part "
                "of the name before the chromosome."
            )
        # Files that end at chromosome 21 are taken to be human, with 22 missing.
        last = _HUMAN_AUTOSOMES if present[-1] == _HUMAN_AUTOSOMES - 1 else present[-1]
        return present if len(present) == 1 else range(1, last + 1)


def prefixes(text: str, by_chromosome: bool, option: str) -> list[LdscPrefix]:
    """Split an option's value at commas, into a prefix for each set of annotations.

    A `-chr` option may also name files of all chromosomes, as `ldsc scores` writes them.
    """
    parts = [part.strip() for part in text.split(",") if part.strip()] or [text]
    given, genome_wide = ([LdscPrefix(part, split, option) for part in parts] for split in (by_chromosome, False))
    return genome_wide if all(prefix.find(None, SCORES) for prefix in genome_wide) and not given[0].present() else given
