"""`refree_ewas`: from methylation values and a trait to each probe's association, adjusted for cell mixture.

The model is Y = B X' + L U' + E. Y is probes by samples, X is the design (the intercept, the trait and the covariates),
and U holds latent factors, such as the proportions of cell types, with the loadings L. The method "robust" estimates U
and adds it to the design. "published" adjusts the trait's column of B as Houseman et al. (2014) do. "reference" takes
cell proportions from a panel of purified cells. `dim` is the number of latent factors.

An `EwasStudy` holds X (`design`), the analysed `samples`, and the `data` that are fitted. Those differ only where
samples are averaged within clusters, by the matrix `pooling`. `ProbeEffects` holds each probe's `beta`, `se` and `df`.
"""

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.methylation import Methylation, ReferencePanel
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.contexts import within
from bayesgen_cli.execution.stages import Stages, joined, run_whole, without_units
from bayesgen_cli.models.ewas import published, reference, tables
from bayesgen_cli.models.ewas.bootstrap import Bootstrap, with_errors
from bayesgen_cli.models.ewas.regression import ProbeEffects, ProbeRegression
from bayesgen_cli.models.ewas.robust import latent_factors
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_cli.models.ewas.study import EwasStudy, prepare_study
from bayesgen_kernels.arrays import Floats

_MIN_PROBES = 200
"""In simulated mixtures, the false-positive rate at 5% is 6.6% with this many probes, and 9.5% with half as many."""


Fits = dict[str, ProbeEffects]
"""Estimates by the suffix of their columns in the table `assoc`: "", "_unadjusted" or "_reference"."""


def _plan_with_covariates(
    suffix: str, study: EwasStudy, design: Floats, settings: EwasSettings, threads: int
) -> Stages[Fits]:
    """Regress each probe on a design whose factors or cell proportions are taken as known, even by a bootstrap."""
    regression = ProbeRegression(design)
    estimates = regression.estimates(study.data, threads)
    if not settings.replicates:
        return without_units(lambda: {suffix: estimates})
    bootstrap = Bootstrap(study.data, regression, threads)
    replicates = settings.replicates
    # The bootstrap resamples residuals, whose variance is only df / n of the errors'.
    df_correction = np.sqrt(len(design) / regression.df)
    return bootstrap.plan_standard_errors([bootstrap.fixed_weights], replicates, settings.seed, study.clusters).then(
        lambda errors: {suffix: with_errors(estimates, errors[0] * df_correction, replicates, study.clusters)}
    )


def _plan_as_published(
    study: EwasStudy,
    base_regression: ProbeRegression,
    unadjusted: ProbeEffects,
    gram: Floats,
    dim: int,
    settings: EwasSettings,
    threads: int,
) -> Stages[Fits]:
    """Plan the estimator of Houseman et al. (2014). Its bootstrap also gives the unadjusted fit's errors.

    `gram` is the Gram matrix of the complete probes' coefficients and residuals, whose top `dim` eigenvectors span the
    latent space. Without a bootstrap, the adjusted effects have no standard errors.
    """
    adjusted = unadjusted._replace(beta=published.adjusted_effects(study.data, base_regression, gram, dim, threads))
    if not settings.replicates:
        return without_units(lambda: {"": adjusted._replace(se=adjusted.se * np.nan)})
    bootstrap = Bootstrap(study.data, base_regression, threads, as_published=True)
    estimators = [bootstrap.published_weights(dim), bootstrap.fixed_weights]
    return bootstrap.plan_standard_errors(estimators, settings.replicates, settings.seed, study.clusters).then(
        lambda errors: {
            "": with_errors(adjusted, errors[0], settings.replicates, study.clusters),
            "_unadjusted": with_errors(unadjusted, errors[1], settings.replicates, study.clusters),
        }
    )


def _describe(
    study: EwasStudy, trait: Trait, settings: EwasSettings, dim: int, panel: ReferencePanel | None
) -> Methods:
    """Write the methods paragraph."""
    data, covariates = study.samples, len(trait.design_names) - 1
    methods = Methods(
        f"{'Beta' if data.scale == 'beta' else 'M'} values at {data.n_probes:,} probes in {data.n_samples:,} samples "
        f"were regressed on {trait.name}{f' and {covariates} columns of covariates' * (covariates > 0)}."
    ) + Methods(study.note)
    latent = f"{dim} latent factors" + ", a number chosen by random matrix theory," * (settings.dim is None)
    if settings.method == "robust":
        methods += Methods(
            f"Cell mixture was adjusted for without a reference (Houseman et al. 2014). {latent} were taken from the "
            "residuals, and their relation to the trait from a robust regression across probes (Wang et al. 2017).",
            ("houseman2014", "wang2017"),
        )
    elif settings.method == "published":
        methods += Methods(
            f"Cell mixture was adjusted for without a reference, with {latent} from the singular value decomposition "
            "of coefficients and residuals (Houseman et al. 2014).",
            ("houseman2014",),
        )
    if panel is not None:
        methods += Methods(
            f"{'The' if settings.method == 'reference' else 'For comparison, the'} proportions of "
            f"{len(panel.cell_types)} cell types were estimated by constrained projection (Houseman et al. 2012) "
            "and used as covariates.",
            ("houseman2012",),
        )
    if settings.replicates:
        methods += Methods(f"Standard errors are from {settings.replicates:,} bootstrap replicates of the residuals.")
    return methods + Methods("False discovery rates are by the Benjamini-Hochberg procedure.")


def plan_refree_ewas(
    methylation: Methylation,
    trait: Trait,
    settings: EwasSettings | None = None,
    panel: ReferencePanel | None = None,
    threads: int = 1,
) -> Stages[Result]:
    """Estimate the trait's effect on each probe's methylation, adjusted for cell mixture by latent factors.

    With a reference `panel`, the result also has the cell proportions and the fit that adjusts for them.

    Every probe is fitted at once. Only the bootstrap is left to run, in batches that shards may divide.
    """
    settings = settings or EwasSettings()
    settings.check_reference(panel is not None)
    with threadpool_limits(1):
        stages = _prepare(prepare_study(methylation, trait, settings, threads), trait, settings, panel, threads)
    return within(stages, lambda: threadpool_limits(1))


refree_ewas = run_whole(plan_refree_ewas)


def _prepare(
    study: EwasStudy, trait: Trait, settings: EwasSettings, panel: ReferencePanel | None, threads: int
) -> Stages[Result]:
    """Estimate the cell proportions and latent factors, and plan each fit that the settings ask for."""
    data, base_regression = study.data, ProbeRegression(study.design)
    plans: list[Stages[Fits]] = []
    extra_tables: dict[str, pl.DataFrame] = {}
    failures: tuple[str, ...] = ()
    dropped, dim = data.dropped, 0
    if panel is not None:
        shared = reference.overlap(study.samples, panel)
        proportions, failures = reference.cell_proportions(study.samples, panel, shared)
        design = reference.design_with(study, proportions, panel.name)
        suffix = "" if settings.method == "reference" else "_reference"
        plans.append(_plan_with_covariates(suffix, study, design, settings, threads))
        extra_tables["proportions"] = tables.by_sample(study.samples.iids, proportions, panel.cell_types)
        pooled = proportions if study.pooling is None else study.pooling.T @ proportions
        extra_tables["composition"] = tables.composition_table(panel.cell_types, pooled, base_regression)
        dropped = pl.concat([dropped, shared.dropped])

    unadjusted = base_regression.estimates(data, threads)
    n_untested = int(np.isnan(unadjusted.se).sum())
    if n_untested == data.n_probes:
        raise InputError(f"{data.name}: no probe varies among the analysed samples. Check the step that made the file.")
    if settings.method != "reference":
        max_dim = study.max_dimensions(settings)
        if settings.method == "published":
            gram = published.complete_gram(data, base_regression, threads)
            spectrum = published.spectrum(gram, data.n_samples)
            dim = min(spectrum.dim, max_dim) if settings.dim is None else settings.dim
            plans.append(_plan_as_published(study, base_regression, unadjusted, gram, dim, settings, threads))
        else:
            factors, spectrum = latent_factors(data, base_regression, settings.dim, max_dim, threads)
            dim = factors.shape[1]
            plans.append(_plan_with_covariates("", study, np.hstack([study.design, factors]), settings, threads))
            extra_tables["factors"] = tables.by_sample(data.iids, factors, [f"factor{k + 1}" for k in range(dim)])
        log.info(
            f"Latent dimension: {dim}" + f" (random matrix theory gives {spectrum.dim})" * (dim != spectrum.dim) + "."
        )
        extra_tables["spectrum"] = tables.spectrum_table(spectrum, dim)
        if data.n_probes < _MIN_PROBES and settings.dim is None:
            failures += (
                f"{data.name}: {data.n_probes} probes are too few to learn cell mixture from, so p-values may be too "
                "small. Give the whole array and pick your probes from the result, or give --method reference.",
            )

    if n_untested:
        log.info(f"No p-value for {n_untested:,} of the probes, which are constant or have too many missing values.")
    sizes = {"n_samples": study.samples.n_samples, "n_probes": data.n_probes}
    counts = ({} if settings.method == "reference" else {"dim": dim}) | sizes | {"untested": n_untested}

    def tabulate(parts: list[Fits]) -> Result:
        """Make the result from the finished fits. A bootstrapped unadjusted fit replaces the plain one."""
        all_fits = {"_unadjusted": unadjusted} | {suffix: fit for part in parts for suffix, fit in part.items()}
        fits: Fits = {suffix: all_fits[suffix] for suffix in ("", "_unadjusted", "_reference") if suffix in all_fits}
        assoc = tables.assoc_table(data.probes, fits, data.n_samples - data.missing_by_probe(threads))
        return Result(
            {"assoc": assoc, "summary": tables.summary_table(assoc, list(fits), counts), **extra_tables},
            dropped=dropped,
            methods=_describe(study, trait, settings, dim, panel),
            failures=failures,
            record={"model": settings.method, "scale": data.scale, "bootstraps": settings.replicates, **sizes},
        )

    return joined(plans).then(tabulate)
