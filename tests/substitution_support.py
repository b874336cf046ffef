"""Short sequences as single Markov chains of 4^n states, written without the product's tables."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import expm_multiply

from bayesgen_cli.data.alignment import Alignment
from bayesgen_cli.io.newick import read_tree
from bayesgen_cli.models.substitution.simulate import AlignmentDesign, simulate_alignment

ALLOWED = {"N": "ACGT", "-": "ACGT", "R": "AG", "Y": "CT"}
PAIR, TRIO = "(a:0.03,b:0.03);", "((a:0.03,b:0.02):0.02,c:0.06);"


def simulated(tree=TRIO, seed=1, **design):
    return simulate_alignment(read_tree(tree), AlignmentDesign(**design), seed)


def in_blocks(rows):
    """An alignment from each name's list of equally long blocks."""
    first = next(iter(rows.values()))
    whole = Alignment.of({name: "".join(blocks) for name, blocks in rows.items()})
    return Alignment(
        whole.names, whole.codes, np.arange(len(first)) * len(first[0]), tuple(map(str, range(len(first))))
    )


def estimates(result, column="estimate"):
    return dict(result.tables["summary"].select("parameter", column).iter_rows())


def is_cpg_transition(left, old, right, new):
    return (old + right, new) == ("CG", "T") or (left + old, new) == ("CG", "A")


class WholeSequences:
    def __init__(self, n):
        self.words = ["".join(word) for word in product("ACGT", repeat=n)]
        place = {word: number for number, word in enumerate(self.words)}
        moves = [
            (number, place[word[:j] + new + word[j + 1 :]], (f".{word}."[j], old, f".{word}."[j + 2], new))
            for number, word in enumerate(self.words)
            for j, old in enumerate(word)
            for new in "ACGT"
            if new != old
        ]
        self.sources, self.targets, changes = zip(*moves, strict=True)
        self.changes = {change: number for number, change in enumerate(dict.fromkeys(changes))}
        self.kinds = np.array([self.changes[change] for change in changes])

    def moves(self, rate):
        """`rate(left, old, right, new)` off the diagonal. A missing neighbour is a dot."""
        values = np.array([rate(*change) for change in self.changes], float)[self.kinds]
        return sparse.csr_array((values, (self.sources, self.targets)), (len(self.words),) * 2)

    def generator(self, rate):
        moves = self.moves(rate)
        return moves - sparse.diags_array(moves.sum(axis=1))

    def leaf(self, text):
        return np.array(
            [all(a in ALLOWED.get(b, b) for a, b in zip(word, text, strict=True)) for word in self.words], float
        )

    def root(self, table):
        """`table` has a row for each base before, and a fifth for the first site."""
        rows = [[4, *map("ACGT".index, word)] for word in self.words]
        return np.array([table[row[:-1], row[1:]].prod() for row in rows])

    def joint(self, tree, lengths, generator, root, texts, marked=None):
        """Of the data and each root sequence. With `marked`, a branch and its moves, times the count of those."""
        size = len(self.words)
        below = [self.leaf(texts[name]) if name in texts else np.ones(size) for name in tree.names]
        for node, parent in enumerate(tree.parents[:-1]):
            if marked and marked[0] == node:
                double = sparse.block_array([[generator, marked[1]], [None, generator]], format="csr")
                below[parent] *= expm_multiply(lengths[node] * double, np.r_[np.zeros(size), below[node]])[:size]
            else:
                below[parent] *= expm_multiply(lengths[node] * generator, below[node])
        return root * below[-1]
