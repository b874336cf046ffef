"""Trees in Newick format."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.io.text import open_text

_QUOTED_OR_COMMENT = re.compile(r"('(?:[^']|'')*'|\[[^\]]*\])")
_APOSTROPHE = "\ue000"
"""A stand-in for an apostrophe within a name, which Biopython would lose at the name's start."""
_MISSING_COMMA = re.compile(r"[^(;]{0,20}[^(,;]\(|:[^,():;]*:")
_LENGTH = re.compile(r":(?![+-]?\d*\.?\d+([eE][+-]?\d+)?([,);]|$))([^,);]*)")


def parse_newick(text: str, source: str) -> Tree:
    """Parse one tree. Comments and support values are ignored, and every tip must have its own name."""
    from Bio.Phylo.NewickIO import NewickError, Parser

    # Biopython passes over what it cannot read, so spaces go first and the lengths are checked here.
    parts = _QUOTED_OR_COMMENT.split(re.sub(r'"([^"\n(),]*)"', r"'\1'", text))
    # Even parts are the tree's structure, and odd parts are quoted names and comments.
    parts[::2] = ["".join(part.split()) for part in parts[::2]]
    if bad := _LENGTH.search("".join(parts[::2])):
        raise InputError(f"{source}: the branch length {bad[3][:20]!r} is not a number. Mend it, or leave lengths out.")
    parts[1::2] = ["" if part[0] == "[" else "'" + part[1:-1].replace("''", _APOSTROPHE) + "'" for part in parts[1::2]]
    text = "".join(parts)
    if "(" not in text:
        raise InputError(f"{source}: there is no Newick tree here. Give one such as ((a,b),c);")
    text = text[text.index("(") :]
    if bad := _MISSING_COMMA.search(_QUOTED_OR_COMMENT.sub("x", text)):
        raise InputError(f"{source}: a comma is missing in {bad[0]!r}. Put one between each two branches.")
    try:
        (tree,) = Parser.from_string(text).parse()
    except (NewickError, ValueError) as error:
        raise InputError(
            f"{source}: this is not one whole Newick tree ({str(error).rstrip('.')}). Give one such as ((a,b),c);"
        ) from error
    # List the nodes breadth first. Reversing that at the end puts children before their parents.
    clades, parent_numbers = [tree.root], [-1]
    for number, clade in enumerate(clades):
        clade.name = clade.name and clade.name.replace(_APOSTROPHE, "'")
        clades += clade.clades
        parent_numbers += [number] * len(clade.clades)
    tips = Counter(clade.name for clade in clades if not clade.clades)
    name, count = tips.most_common(1)[0]
    if not all(tips) or count > 1:
        cause = "a tip has no name" if not all(tips) else f"{count} tips are named {name!r}"
        raise InputError(f"{source}: {cause}. Give each tip its own name, and write decimals with a point.")
    # Labels such as 95/100 are support values.
    names = [
        clade.name if clade.name and not (clade.clades and re.fullmatch(r"[\d./]+", clade.name)) else ""
        for clade in clades
    ]
    parents = np.array([-1 if parent < 0 else len(clades) - 1 - parent for parent in parent_numbers[::-1]])
    return Tree(tuple(names[::-1]), parents, np.array([clade.branch_length for clade in clades[::-1]], float), source)


def is_written_out(tree: str | Path) -> bool:
    """Say whether this is a tree's own text, as opposed to a file's name."""
    return str(tree).lstrip().startswith("(")


def read_tree(tree: str | Path) -> Tree:
    """Read a tree from a file, or from the text itself if that starts with a bracket."""
    if is_written_out(tree):
        return parse_newick(str(tree), "--tree")
    with open_text(tree) as text:
        return parse_newick(text.read(), source_name(tree))
