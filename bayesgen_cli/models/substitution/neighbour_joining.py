"""A tree for sequences that come without one: neighbour joining (Saitou and Nei 1987), rooted at the midpoint.

`patterns` is sequences by distinct columns, where base b (0 to 3) has the code 1 << b. `Edges` maps each node to its
neighbours and the lengths of the branches to them. The tips are the first nodes.
"""

from collections.abc import Sequence

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.tree import Tree
from bayesgen_kernels.arrays import Bytes, Floats

_PATTERNS_AT_ONCE = 8192
_MAX_DIFFERENCE = 0.74
"""The Jukes-Cantor distance is infinite at 3/4 of sites differing, so the fraction is capped below that."""

Edges = dict[int, dict[int, float]]


def _distances(patterns: Bytes, counts: Floats) -> Floats:
    """Compute Jukes-Cantor distances over the columns where both sequences have a base, or NaN if there is none.

    The distance is -3/4 log(1 - 4 p / 3), where p is the fraction of those columns that differ.
    """
    same, shared = np.zeros((2, len(patterns), len(patterns)))
    for start in range(0, counts.size, _PATTERNS_AT_ONCE):
        codes = patterns[:, start : start + _PATTERNS_AT_ONCE]
        weights = counts[start : start + _PATTERNS_AT_ONCE]
        bases = [(codes == 1 << base).astype(float) for base in range(4)]
        same += sum((has * weights) @ has.T for has in bases)
        known = np.sum(bases, axis=0)
        shared += (known * weights) @ known.T
    different = 1 - same / np.where(shared > 0, shared, np.nan)
    return -0.75 * np.log1p(-np.minimum(different, _MAX_DIFFERENCE) / 0.75)


def _join(distances: Floats) -> Edges:
    """Run neighbour joining, and give the unrooted tree as each node's neighbours and branch lengths.

    With r_i the sum of node i's distances over (nodes - 2), each step joins the pair with the least d_ij - r_i - r_j.
    The new node is (d_ij + r_i - r_j) / 2 from i, and (d_ik + d_jk - d_ij) / 2 from any other k. It takes row i.
    """
    nodes = list(range(len(distances)))
    edges: Edges = {node: {} for node in nodes}
    while len(nodes) > 2:
        net_divergence = distances.sum(axis=1) / (len(nodes) - 2)
        criterion = distances - net_divergence - net_divergence[:, None] + np.diag(np.full(len(nodes), np.inf))
        i, j = sorted(divmod(int(criterion.argmin()), len(nodes)))
        new = len(edges)
        edges[new] = {}
        for a, b in ((i, j), (j, i)):
            edges[new][nodes[a]] = edges[nodes[a]][new] = max(
                (distances[i, j] + net_divergence[a] - net_divergence[b]) / 2, 0
            )
        distances[i] = distances[:, i] = (distances[i] + distances[j] - distances[i, j]) / 2
        distances[i, i], nodes[i] = 0, new
        distances = np.delete(np.delete(distances, j, 0), j, 1)
        del nodes[j]
    edges[nodes[0]][nodes[1]] = edges[nodes[1]][nodes[0]] = max(distances[0, 1], 0)
    return edges


def _walk(edges: Edges, start: int) -> dict[int, tuple[int, float]]:
    """Give each node's parent and its distance from `start`, with parents before their children."""
    paths, queue = {start: (-1, 0.0)}, [start]
    for node in queue:
        for other, length in edges[node].items():
            if other not in paths:
                paths[other] = node, paths[node][1] + length
                queue.append(other)
    return paths


def _root_midway(edges: Edges, tips: int) -> int:
    """Insert a root halfway between the two most distant tips, and give its number."""
    # The tip farthest from any tip is one end of the longest path, and the tip farthest from that is the other.
    farthest = 0
    for _ in range(2):
        paths = _walk(edges, farthest)
        farthest = max((paths[tip][1], tip) for tip in range(tips) if tip != farthest)[1]
    node, half = farthest, paths[farthest][1] / 2
    while paths[paths[node][0]][1] > half:
        node = paths[node][0]
    parent, root = paths[node][0], len(edges)
    del edges[node][parent], edges[parent][node]
    edges[root] = {node: paths[node][1] - half, parent: half - paths[parent][1]}
    return root


def build_tree(names: Sequence[str], patterns: Bytes, counts: Floats, source: str) -> Tree:
    """Build a rooted topology from `patterns`, the distinct columns, which occur `counts` times each."""
    distances = _distances(patterns, counts)
    np.fill_diagonal(distances, 0)
    if np.isnan(distances).any():
        first, second = (names[row] for row in np.argwhere(np.isnan(distances))[0])
        raise InputError(f"{source}: {first!r} and {second!r} share no column, so no tree can be built. Give --tree.")
    edges = _join(distances)
    paths = _walk(edges, _root_midway(edges, len(names)))
    order = list(paths)[::-1]
    number_of = {node: number for number, node in enumerate(order)} | {-1: -1}
    parents = np.array([number_of[paths[node][0]] for node in order])
    labels = tuple(names[node] if node < len(names) else "" for node in order)
    return Tree(labels, parents, np.full(len(order), np.nan), "neighbour joining")
