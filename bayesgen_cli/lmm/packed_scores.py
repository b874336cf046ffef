"""Score tests of stored genotypes against several traits at once, without unpacking the genotypes.

This serves any `ScoreModel` whose x'Px follows from a few products with x: one without random effects, or with a
`LowRankWhitener`. Every vector that any trait needs goes into one product, and vectors that traits share go in once.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.linalg.rounded_vectors import RoundedVectors
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.nonnormal.genotype_classes import GenotypeClasses
from bayesgen_cli.lmm.score_test import COLLINEAR, LowRankWhitener, ScoreModel
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.association.saddlepoint import correct_class_scores

_CLASSES_FROM_SAMPLES = 2000
"""With fewer samples, the saddlepoint takes each one by itself."""
_RISK_STRATA = 16
_MAX_CLASS_ERROR = 0.005
"""A variant's saddlepoint takes each sample by itself if the classes may put its z out by this much."""
_CELLS_AT_ONCE = 1 << 20


class _Columns:
    """Collects matrices of samples by vectors side by side, and holds equal ones once."""

    def __init__(self) -> None:
        self._matrices: list[tuple[Floats, Floats, slice]] = []
        self.width = 0

    def add(self, matrix: Floats, root_weights: Floats) -> slice:
        """Add `matrix` with its rows times `root_weights`, and give the place of its columns."""
        for other, other_weights, place in self._matrices:
            if np.array_equal(other[:1], matrix[:1]) and all(
                a is b or np.array_equal(a, b) for a, b in ((other, matrix), (other_weights, root_weights))
            ):
                return place
        place = slice(self.width, self.width + matrix.shape[1])
        self._matrices.append((matrix, root_weights, place))
        self.width = place.stop
        return place

    def rounded(self, dosages: bool) -> RoundedVectors:
        """Give all the columns, ready for products."""
        return RoundedVectors(np.hstack([matrix * root[:, None] for matrix, root, _ in self._matrices]), dosages)


class _BinarySaddlepoint:
    """A logistic model's saddlepoint approximation, at a cost that hardly grows with the number of samples.

    Samples are pooled by their genotype and a narrow range of risk. That ignores what the covariates other than the
    intercept explain of a genotype, so a variant for which that matters is done again sample by sample.
    """

    def __init__(self, model: ScoreModel) -> None:
        assert model.fixed.log_odds is not None
        self._model, risk = model, expit(model.fixed.log_odds)
        # Strata that are even on this scale are narrow where a risk is near 0 or 1.
        angle = np.arcsin(np.sqrt(risk))
        strata = ((angle - angle.min()) / (np.ptp(angle) + 1e-9) * _RISK_STRATA).astype(np.int64)
        self._classes = GenotypeClasses((np.cumsum(np.bincount(strata) > 0) - 1)[strata])
        self._risk = np.repeat(np.bincount(self._classes.strata, risk) / self._classes.sizes, 3)

    def _by_classes(self, block: GenotypeBlock, index: Ints, moments: Sequence[Floats], out: Floats) -> Ints:
        """Fill `out` from the pooled samples, and list the rows that need each sample by itself."""
        scores, conditional, marginal = moments
        classes = self._classes(block.rows[index], block.dosages, block.mean[index])
        genotypes, counts = (array.reshape(index.size, -1) for array in classes)
        weights = counts * self._risk * (1 - self._risk)
        centred = genotypes - (np.vecdot(genotypes, weights) / weights.sum(axis=1))[:, None]
        share_left = conditional / np.maximum(np.vecdot(centred**2, weights), 1e-300)
        adjusted = centred * np.sqrt(share_left)[:, None]
        correct_class_scores(adjusted, self._risk, counts, scores, conditional, marginal, out)
        # The skewness and kurtosis move z, and covariates change them in step with the share that they explain.
        abs_z, standardised = np.abs(scores) / np.sqrt(marginal), adjusted / np.sqrt(conditional)[:, None]
        cubes = weights * standardised**2 * standardised
        skewness, kurtosis = np.abs(cubes @ (1 - 2 * self._risk)), np.vecdot(cubes, standardised)
        error = (skewness + kurtosis * abs_z) * abs_z**2 * np.abs(1 - share_left)
        return np.flatnonzero(~(error < _MAX_CLASS_ERROR))

    def __call__(self, block: GenotypeBlock, index: Ints, *moments: Floats) -> Floats:
        """Do as `ScoreModel.saddlepoint`, for the block's variants at `index`."""
        out, left = np.empty((index.size, 2)), np.arange(index.size)
        if block.n_samples >= _CLASSES_FROM_SAMPLES:
            left = self._by_classes(block, index, moments, out)
        for span in spans(left.size, max(1, _CELLS_AT_ONCE // block.n_samples)):
            rows = left[span]
            counts = block.unpack(block.mean, 0.0, span=index[rows])
            out[rows] = self._model.saddlepoint(counts, *(moment[rows] for moment in moments))
        return out


class PackedScoreTests:
    """Tests blocks of dosages, or of calls, against the traits of `models`, which have the same samples."""

    def __init__(self, models: Sequence[ScoreModel], dosages: bool) -> None:
        self._models = models
        self._saddlepoints = [None if model.fixed.log_odds is None else _BinarySaddlepoint(model) for model in models]
        columns, weights = _Columns(), _Columns()
        self._places: list[tuple[slice, slice, slice, slice | None]] = []
        for model in models:
            root = model.fixed.root_weights
            leading = model.whiten.eigenvectors if isinstance(model.whiten, LowRankWhitener) else root[:, None][:, :0]
            score, fitted, axes = (
                columns.add(matrix, root) for matrix in (model.solved[:, None], model.fixed.basis, leading)
            )
            self._places.append((score, fitted, axes, weights.add(root[:, None], root) if np.ptp(root) else None))
        self._columns = columns.rounded(dosages)
        self._weights = weights.rounded(dosages) if weights.width else None

    def __call__(self, block: GenotypeBlock) -> Floats:
        """Give the tests as traits by (beta, se, their ratio) by variants."""
        products = self._columns.centred(block)
        squares = (block.squares - block.called * block.mean**2)[:, None]
        weighted_squares = squares if self._weights is None else self._weights.centred_squares(block)
        tests = np.empty((len(self._models), 3, len(block)))
        for k, (model, (score, fitted, axes, weight)) in enumerate(zip(self._models, self._places, strict=True)):
            raw = (squares * model.fixed.root_weights[0] ** 2 if weight is None else weighted_squares[:, weight])[:, 0]
            conditional = raw - np.vecdot(products[:, fitted], products[:, fitted])
            conditional[(conditional <= COLLINEAR * raw) | ~block.varies] = np.nan
            marginal = model.low_rank_information(conditional, products[:, axes])
            saddlepoint = self._saddlepoints[k]
            correct = None if saddlepoint is None else partial(saddlepoint, block)
            tests[k] = model.statistics(products[:, score.start], conditional, marginal, correct)
        return tests
