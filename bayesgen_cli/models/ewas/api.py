"""`refree-ewas` as a function."""

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.memory import keep_freed_memory
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.methylation import Methylation, ReferencePanel
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.ewas import published, reference, tables
from bayesgen_cli.models.ewas.bootstrap import Bootstrap, with_errors
from bayesgen_cli.models.ewas.regression import Estimates, Regression
from bayesgen_cli.models.ewas.robust import latent_factors
from bayesgen_cli.models.ewas.settings import Settings
from bayesgen_cli.models.ewas.study import Study, pose
from bayesgen_kernels.arrays import Floats

_FEW_PROBES = 200
"""In simulated mixtures, the false-positive rate at 5% is 6.6% with this many probes, and 9.5% with half as many."""


def _with_covariates(study: Study, design: Floats, settings: Settings, threads: int) -> Estimates:
    """Factors or proportions are taken as known, in a bootstrap too."""
    regression = Regression(design)
    estimates = regression.estimates(study.data, threads)
    if not settings.replicates:
        return estimates
    bootstrap = Bootstrap(study.data, regression, threads)
    errors = bootstrap.standard_errors([bootstrap.fixed_weights], settings.replicates, settings.seed, study.clusters)
    errors *= np.sqrt(len(design) / regression.df)
    return with_errors(estimates, errors[0], settings.replicates, study.clusters)


def _as_published(
    study: Study, plain: Regression, unadjusted: Estimates, gram: Floats, dim: int, settings: Settings, threads: int
) -> tuple[Estimates, Estimates]:
    """Adjusted and unadjusted."""
    adjusted = unadjusted._replace(beta=published.adjusted_effects(study.data, plain, gram, dim, threads))
    if not settings.replicates:
        return adjusted._replace(se=adjusted.se * np.nan), unadjusted
    bootstrap = Bootstrap(study.data, plain, threads, as_published=True)
    estimators = [bootstrap.published_weights(dim), bootstrap.fixed_weights]
    errors = bootstrap.standard_errors(estimators, settings.replicates, settings.seed, study.clusters)
    return (
        with_errors(adjusted, errors[0], settings.replicates, study.clusters),
        with_errors(unadjusted, errors[1], settings.replicates, study.clusters),
    )


def _describe(study: Study, trait: Trait, settings: Settings, dim: int, panel: ReferencePanel | None) -> Methods:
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


def refree_ewas(
    methylation: Methylation,
    trait: Trait,
    settings: Settings | None = None,
    panel: ReferencePanel | None = None,
    threads: int = 1,
) -> Result:
    """The trait's effect on each probe. With a `panel`, the reference-based fit is given too."""
    settings = settings or Settings()
    settings.check_reference(panel is not None)
    keep_freed_memory()
    with threadpool_limits(1):
        return _analyse(pose(methylation, trait, settings, threads), trait, settings, panel, threads)


def _analyse(study: Study, trait: Trait, settings: Settings, panel: ReferencePanel | None, threads: int) -> Result:
    data, plain = study.data, Regression(study.design)
    fits: dict[str, Estimates] = {}
    more: dict[str, pl.DataFrame] = {}
    failures: tuple[str, ...] = ()
    dropped, dim = data.dropped, 0
    if panel is not None:
        shared = reference.overlap(study.samples, panel)
        proportions, failures = reference.cell_proportions(study.samples, panel, shared)
        design = reference.design_with(study, proportions, panel.name)
        fits["_reference"] = _with_covariates(study, design, settings, threads)
        more["proportions"] = tables.by_sample(study.samples.iids, proportions, panel.cell_types)
        pooled = proportions if study.pooling is None else study.pooling.T @ proportions
        more["composition"] = tables.composition_table(panel.cell_types, pooled, plain)
        dropped = pl.concat([dropped, shared.dropped])

    unadjusted = plain.estimates(data, threads)
    if (untested := int(np.isnan(unadjusted.se).sum())) == data.n_probes:
        raise InputError(f"{data.name}: no probe varies among the analysed samples. Check the step that made the file.")
    if settings.method == "reference":
        adjusted = fits.pop("_reference")
    else:
        most = study.most_dimensions(settings)
        if settings.method == "published":
            gram = published.complete_gram(data, plain, threads)
            eigen = published.spectrum(gram, data.n_samples)
            dim = min(eigen.dim, most) if settings.dim is None else settings.dim
            adjusted, unadjusted = _as_published(study, plain, unadjusted, gram, dim, settings, threads)
        else:
            factors, eigen = latent_factors(data, plain, settings.dim, most, threads)
            dim = factors.shape[1]
            adjusted = _with_covariates(study, np.hstack([study.design, factors]), settings, threads)
            more["factors"] = tables.by_sample(data.iids, factors, [f"factor{k + 1}" for k in range(dim)])
        log.info(f"Latent dimension: {dim}" + f" (random matrix theory gives {eigen.dim})" * (dim != eigen.dim) + ".")
        more["spectrum"] = tables.spectrum_table(eigen, dim)
        if data.n_probes < _FEW_PROBES and settings.dim is None:
            failures += (
                f"{data.name}: {data.n_probes} probes are too few to learn cell mixture from, so p-values may be too "
                "small. Give the whole array and pick your probes from the result, or give --method reference.",
            )

    if untested:
        log.info(f"No p-value for {untested:,} of the probes, which are constant or have gaps that hide the trait.")
    fits = {"": adjusted, "_unadjusted": unadjusted, **fits}
    assoc = tables.assoc_table(data.probes, fits, data.n_samples - data.gaps_by_probe(threads))
    sizes = {"n_samples": study.samples.n_samples, "n_probes": data.n_probes}
    counts = ({} if settings.method == "reference" else {"dim": dim}) | sizes | {"untested": untested}
    return Result(
        {"assoc": assoc, "summary": tables.summary_table(assoc, list(fits), counts), **more},
        dropped=dropped,
        methods=_describe(study, trait, settings, dim, panel),
        failures=failures,
        record={"model": settings.method, "scale": data.scale, "bootstraps": settings.replicates, **sizes},
    )
