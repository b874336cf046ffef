"""A rooted phylogenetic tree."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Bools, Floats, Ints

_PLAIN_NAME = re.compile(r"[^\s()\[\]':;,]+")


@dataclass(frozen=True)
class Tree:
    """A tree as arrays over its nodes. Children come before their parents, so the root is last."""

    names: tuple[str, ...]
    parents: Ints
    """The parent of each node, or -1 for the root."""
    lengths: Floats
    """The length of the branch above each node, or NaN where none is given."""
    source: str = "the tree"

    @property
    def is_tip(self) -> Bools:
        return ~np.isin(np.arange(len(self.names)), self.parents)

    @property
    def tips(self) -> list[str]:
        return [name for name, tip in zip(self.names, self.is_tip, strict=True) if tip]

    def children(self, node: int) -> list[int]:
        return np.flatnonzero(self.parents == node).tolist()

    def pruned_to(self, tips: Collection[str]) -> "Tree":
        """Prune the tree to these tips, remove nodes with one child, and put the rest in a canonical order.

        An ancestor without a name of its own is named after two tips whose last common ancestor it is.
        """
        lengths, is_tip = self.lengths.copy(), self.is_tip
        # Each node's surviving children, as (first tip name under the child, child). The last entry holds the root.
        kept_children: list[list[tuple[str, int]]] = [[] for _ in range(len(self.names) + 1)]
        for node, parent in enumerate(self.parents):
            kept_children[node].sort()
            if is_tip[node] and self.names[node] in tips:
                kept_children[parent].append((self.names[node], node))
            elif len(kept_children[node]) == 1:
                lengths[kept_children[node][0][1]] += lengths[node]
                kept_children[parent].append(kept_children[node][0])
            elif kept_children[node]:
                kept_children[parent].append((kept_children[node][0][0], node))
        # List (node, parent) from the root down, and reverse that, so that children come before their parents.
        _, root = kept_children[-1][0]
        order, stack = [], [(root, -1)]
        while stack:
            node, parent = stack.pop()
            order.append((node, parent))
            stack += [(child, node) for _, child in kept_children[node]]
        order.reverse()
        new_number = {node: number for number, (node, _) in enumerate(order)} | {-1: -1}
        names, taken = [], set(tips)
        for node, _ in order:
            name = self.names[node]
            if not is_tip[node] and (not name or name in taken):
                name = "-".join(first for first, _ in kept_children[node][:2])
                while name in taken:
                    name += "+"
            names.append(name)
            taken.add(name)
        parents = np.array([new_number[parent] for _, parent in order])
        return Tree(tuple(names), parents, lengths[[node for node, _ in order]], self.source)

    def newick(self, lengths: Sequence[float] | Floats) -> str:
        """Write the tree in Newick format, with these lengths for the branches above all nodes but the root."""
        # Each node collects its children's text. The root's parent is -1, so the extra last entry collects the whole
        # tree.
        subtrees: list[list[str]] = [[] for _ in range(len(self.names) + 1)]
        for node, (name, length) in enumerate(zip(self.names, [*lengths, math.nan], strict=True)):
            label = name if _PLAIN_NAME.fullmatch(name) else "'" + name.replace("'", "''") + "'"
            text = f"({','.join(subtrees[node])}){label}" if subtrees[node] else label
            subtrees[self.parents[node]].append(text if math.isnan(length) else f"{text}:{length:.6g}")
        return subtrees[-1][0] + ";"
