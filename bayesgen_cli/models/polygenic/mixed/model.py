"""What BLUP and variational BSLMM share: the mixed model with its fixed effects projected out.

The model is y = C a + Z u + e. C are the covariates (`problem.design`), and a their fixed effects. Z are the centred
genotypes, each marker times the square root of its `problem.marker_scale`, and u are their effects. The variance of a
residual e is inversely proportional to its record's weight.

Let D be the diagonal matrix of the weights' square roots, A = D Z, and M the projection that removes D C. The data are
then M D y = M A u + M D e. The likelihood depends on the eigenvalues of M A A' M (samples by samples), or equally of A'
M A (markers by markers), so the smaller of these two *Gram matrices* is used. In the model's *inner units*, the weights
have mean 1 and M D y has mean square 1 per degree of freedom.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.memory import allocated_bytes
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator, precision_for
from bayesgen_cli.linalg.tiles import Matrix, add_gram, mirror, spans
from bayesgen_cli.lmm.glm import projection_factors, residualise
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_kernels.arrays import Floats

MAX_SIDE = 40_000
"""This limits the order of the smaller Gram matrix, since LAPACK's 32-bit indices overflow not far above it."""

Row = tuple[str, float, float | None, float | None, float | None]
"""A row of the summary has the parameter, estimate, sd, lower and upper."""


def check_size(problem: RegressionProblem, method: str, peak_bytes: float) -> None:
    """Stop at once if the dense matrix would pass its limit of size, or the job's memory."""
    n, m = problem.training.size, problem.genotypes.n_variants
    subject = f"{problem.genotypes.name}: {method} on {n:,} phenotyped samples and {m:,} variants"
    advice = "Use --solver iterative or --inference gibbs, which need little more memory than the genotypes."
    if min(n, m) > MAX_SIDE:
        raise InputError(f"{subject} is past its limit: one of the two must be at most {MAX_SIDE:,}. {advice}")
    if peak_bytes > (memory := allocated_bytes()):
        raise InputError(f"{subject} needs {peak_bytes / 1e9:.1f} GB, and this job has {memory / 1e9:.1f}. {advice}")


@dataclass(frozen=True)
class Gram:
    """The smaller of the two Gram matrices, held as outer(scale, scale) * raw - left right'.

    The first term is A A' or A'A. By samples, `raw` is Z Z' and `scale` the diagonal of D; by markers, they are A'A and
    ones. The second term, whose factors have few columns, is what projecting out the covariates removes.
    """

    raw: Matrix
    scale: Floats
    left: Floats
    right: Floats
    response: Floats
    """This is M D y if the matrix is samples by samples, and otherwise A' M D y."""

    def write(self, out: Floats, factor: float = 1.0) -> Floats:
        """Write `factor` times the matrix into `out`, a few rows at a time."""
        for rows in spans(len(out), 64):
            part = self.raw[rows] * self.scale
            part *= factor * self.scale[rows, None]
            np.subtract(part, (factor * self.left[rows]) @ self.right.T, out=out[rows])
        return out

    @property
    def raw_trace(self) -> float:
        """The trace before the covariates are projected out."""
        return float(self.raw.diagonal() @ self.scale**2)

    @property
    def trace(self) -> float:
        return self.raw_trace - float(np.vdot(self.left, self.right))


@dataclass(frozen=True)
class PosteriorMoments:
    """Posterior means (row 0) and variances (row 1), in the model's inner units.

    `effects` has a column for each marker's u, and `genetic` one for each genotyped sample's Z u.
    """

    effects: Floats
    genetic: Floats
    fixed_shift: Floats
    """This is `MixedModel.dual`' A u, the part of the least-squares fixed effects that the markers explain."""


class MixedModel:
    """The weighted genotypes and trait with the covariates projected out, in the module's notation.

    `all_samples` is Z for every genotyped sample, and `markers` is its rows for the n training samples, which have a
    phenotype. `response` is M D y in inner units, `df` is n less the number of fixed effects, and `least_squares` are
    the fixed effects as estimated without markers, in the trait's units.
    """

    def __init__(self, problem: RegressionProblem, threads: int) -> None:
        n, m = problem.training.size, problem.genotypes.n_variants
        self.problem, self.threads = problem, threads
        self.by_samples = n <= m
        self.df = n - problem.design.shape[1]
        precision = precision_for(min(n, m) * n * m)
        self.all_samples = GenotypeOperator(problem.genotypes, problem.mean, problem.marker_scale, precision)
        self.markers = self.all_samples.take_samples(problem.training)
        self.genetic_scale = float(problem.variance @ problem.marker_scale)
        """The mean diagonal of Z Z': the genetic variance that a unit of effect variance makes."""

        weights = np.ones(n) if problem.weights is None else problem.weights
        self.mean_weight = float(weights.mean())
        self.root_weights = np.sqrt(weights / self.mean_weight)
        self.basis, self.r_factor = np.linalg.qr(problem.design[problem.training] * self.root_weights[:, None])
        """These are Q and R of the QR decomposition of the weighted covariates."""
        self.dual = np.linalg.solve(self.r_factor, self.basis.T).T
        """dual' D y are the least-squares fixed effects."""
        # Centre the trait first, so that a large mean costs no precision.
        centred = (problem.y - problem.y.mean()) * self.root_weights
        self.least_squares = self.dual.T @ centred
        self.least_squares[0] += problem.y.mean()
        residual = residualise(self.basis, centred)
        if not residual @ residual > 1e-20 * (centred @ centred):
            raise InputError("the covariates explain the trait exactly, so nothing is left to fit. Change --covar.")
        self.trait_scale = float(np.sqrt(residual @ residual / self.df))
        """The trait's SD after the covariates are regressed out. Inside the model, the trait is divided by it."""
        self.response = residual / self.trait_scale

    @cached_property
    def gram(self) -> Gram:
        """The Gram matrix on the smaller side. Computing it is the costly step."""
        gram = self._sample_gram() if self.by_samples else self._marker_gram()
        self.check_trace(gram.trace, gram.raw_trace)
        return gram

    def check_trace(self, trace: float, raw_trace: float) -> None:
        """Stop if projecting out the covariates leaves nothing of the Gram matrix's trace."""
        if trace < 1e-5 * raw_trace:
            raise InputError(
                f"{self.problem.genotypes.name}: the covariates explain every variant exactly, so no genetic effect "
                "can be told from them. Change --covar."
            )

    def _sample_gram(self) -> Gram:
        """Compute the samples-by-samples Gram matrix, with record weights and with the covariates projected out."""
        kinship = self.markers.gram(self.threads)
        weighted_basis = self.basis * self.root_weights[:, None]
        kinship_times_basis = np.concatenate([kinship[rows] @ weighted_basis for rows in spans(len(kinship), 64)])
        kinship_times_basis *= self.root_weights[:, None]
        return Gram(kinship, self.root_weights, *projection_factors(self.basis, kinship_times_basis), self.response)

    def _marker_gram(self) -> Gram:
        """Accumulate A' M A = A'A - (A'Q)(A'Q)' and A' M D y over blocks of samples, where Q is `basis`."""
        m, precision = self.problem.genotypes.n_variants, self.markers.precision
        vectors = np.column_stack([self.response, self.basis])
        total, products = np.zeros((m, m), precision), np.zeros((m, vectors.shape[1]))
        # Each block is Z' for some of the samples. Column 0 of `products` gathers A' M D y, and the rest A'Q.
        for samples, block in self.markers.over_samples(lambda *both: both, "Marker products", 1):
            if self.problem.weights is not None:
                block *= self.root_weights[samples].astype(precision)
            add_gram(total, block.T, self.threads)
            products += block @ vectors[samples].astype(precision)
        return Gram(mirror(total), np.ones(m), products[:, 1:], products[:, 1:], products[:, 0])

    @property
    def fixed_loadings(self) -> Floats:
        """The matrix dual' A, which is known when the Gram matrix is markers by markers."""
        return np.linalg.solve(self.r_factor, self.gram.left.T)

    def finish(
        self, posterior: PosteriorMoments, residual_variance: float, pip: Floats, rows: list[Row], methods: Methods
    ) -> Fit:
        """Put the estimates back on the trait's scale, and add the fixed effects to the summary.

        Given u, the fixed effects have mean dual' (D y - A u) and covariance `residual_variance` dual' dual. `pip` are
        the markers' inclusion probabilities, and `rows` the summary's rows before those of the fixed effects.
        """
        fixed = self.least_squares - self.trait_scale * posterior.fixed_shift[0]
        fixed_variance = residual_variance * (self.dual**2).sum(0) + np.maximum(posterior.fixed_shift[1], 0)
        fixed_rows = [
            (f"fixed:{name}", value, sd, value - Z_95 * sd, value + Z_95 * sd)
            for name, value, sd in zip(
                self.problem.design_names, fixed, self.trait_scale * np.sqrt(fixed_variance), strict=True
            )
        ]
        per_allele = self.trait_scale * np.sqrt(self.problem.marker_scale)
        # Adding 0 turns -0 into 0.
        genetic_value = self.trait_scale * posterior.genetic[0] + 0.0
        return Fit(
            beta=per_allele * posterior.effects[0] + 0.0,
            beta_sd=per_allele * np.sqrt(np.maximum(posterior.effects[1], 0)),
            pip=pip,
            genetic_value=genetic_value,
            genetic_sd=self.trait_scale * np.sqrt(np.maximum(posterior.genetic[1], 0)),
            predicted=self.problem.design @ fixed + genetic_value,
            summary=pl.DataFrame([(*row, None, None) for row in (*rows, *fixed_rows)], SUMMARY_SCHEMA, orient="row"),
            methods=methods,
        )
