"""Named sets of changes, as masks over left neighbour, old base, right neighbour and new base.

A *context* is a set of substitutions, such as C to T before a G, whose rates share a multiplier. Bases are numbered 0
to 3 for A, C, G and T. `LEFT`, `OLD`, `RIGHT` and `NEW` give each cell of a mask its index on that axis, and `CHANGES`
marks the cells that are real substitutions.
"""

import re

import numpy as np

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.alignment import UNKNOWN, encode
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_kernels.arrays import Bools

SHAPE = (5, 5, 5, 4)
"""The fifth state is an absent site."""
LEFT, OLD, RIGHT, NEW = np.indices(SHAPE)
CHANGES = (OLD != NEW) & (OLD < 4)
MAX_CONTEXTS = 200

_CPG = {"transitions": ["cpg=[C>T]G"], "all": ["cpg=[C>N]G"], "none": []}
_PATTERN = re.compile(r"(_?)\[(_)>(_)\](_?)".replace("_", "[ACGTRYSWKMBDHVN]"))
_COMPLEMENT = np.array([3, 2, 1, 0, 4])


def other_strand(mask: Bools) -> Bools:
    """Give the same changes as they appear on the complementary strand."""
    return mask[_COMPLEMENT[RIGHT], _COMPLEMENT[OLD], _COMPLEMENT[LEFT], _COMPLEMENT[NEW]]


def _mask(pattern: str, given: str) -> Bools:
    """Turn a pattern such as `T[C>T]W` into a mask of changes. `given` is the whole option, for the error."""
    mask = CHANGES.copy()
    if match := _PATTERN.fullmatch(pattern.upper()):
        for axis, letter in zip((LEFT, OLD, NEW, RIGHT), match.groups(), strict=True):
            if (code := int(encode(letter or "N")[0])) != UNKNOWN:
                # An IUPAC code has bit b set if it allows base b. Keep the cells whose base on this axis is allowed.
                mask &= code >> axis & 1 == 1
    if not match or not mask.any():
        raise SettingError(
            f"--context {given!r} names no change. Write NAME=LEFT[OLD>NEW]RIGHT in IUPAC letters, as in 'tpc=T[C>T]W'."
        )
    return mask


def context_masks(settings: SubstitutionSettings) -> dict[str, Bools]:
    """Give the mask of the CpG context and of each of the user's, by name, with strands as the settings say.

    A context normally includes its reverse complement. With separate strands, that becomes a context of its own.
    """
    masks: dict[str, Bools] = {}
    if len(settings.contexts) > MAX_CONTEXTS:
        raise SettingError(f"--context is given over {MAX_CONTEXTS} times. Join some, with commas.")
    for given in (*_CPG[settings.cpg], *settings.contexts):
        name, _, patterns = "".join(given.split()).rpartition("=")
        name = name or patterns
        mask = np.any([_mask(pattern, given) for pattern in patterns.split(",")], axis=0)
        reverse = other_strand(mask)
        new_masks = {name: mask | reverse}
        if settings.strands == "separate":
            new_masks = {name: mask} | ({f"{name}_reverse": reverse} if (mask != reverse).any() else {})
        if new_masks.keys() & {*masks, "other"} or name.startswith(("kappa", "rate_", "weight_")):
            raise SettingError(f"--context {given!r}: that name is taken. Choose another.")
        masks |= new_masks
    return masks
