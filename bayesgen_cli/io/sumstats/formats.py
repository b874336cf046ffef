"""The layouts of other programs' results: how each is recognised, and where it departs from the usual names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl

from bayesgen_cli.io.sumstats import derived
from bayesgen_cli.io.sumstats.derived import Derived

MUNGED, SSF, BAYESGEN, GTEX, COLOC = "ldsc", "GWAS-SSF", "bayesgen", "GTEx", "coloc"


@dataclass(frozen=True)
class SumStatsFormat:
    """One program's layout. Columns are given by their plain names, in lower case and without word breaks."""

    name: str
    signature: str
    """A header must have all of these columns."""
    roles: str = ""
    """Its items are `ROLE=NAME,NAME`, the best name first. A role is what a column means, such as `beta`.

    `{}` stands for the population, in a file that has several.
    """
    computed: Mapping[str, Derived] = field(default_factory=dict)
    """These roles have no column of their own."""
    build: str | None = None
    """The source publishes all its results on this genome build."""
    starts_with: str = ""
    """These must be the first columns, where only their order tells this format from others."""


@dataclass(frozen=True)
class FailureFlag:
    """A column in which a program says that a row's numbers are not a valid result."""

    column: str
    reason: str
    is_set: Callable[[pl.Series], pl.Series]
    """It takes the cells in upper case, with null for those that are missing."""


FAILURE_FLAGS = (
    FailureFlag("extra", "the test failed (TEST_FAIL)", lambda cells: cells.str.contains("TEST_FAIL")),
    FailureFlag("errcode", "the test failed or did not finish (ERRCODE)", pl.Series.is_not_null),
    *(
        FailureFlag(column, "the saddlepoint approximation did not converge", lambda cells: cells.is_in(["0", "FALSE"]))
        for column in ("isspaconverge", "converge")
    ),
)

_HARMONISED = (
    "variant=hmrsid chrom=hmchrom pos=hmpos effect_allele=hmeffectallele other_allele=hmotherallele "
    "beta=hmbeta odds_ratio=hmoddsratio freq=hmeffectallelefrequency z=none"
)
_MUNGESUMSTATS_ORDER = "snp chr bp a1 a2"

# The first that fits is taken.
FORMATS = (
    SumStatsFormat("GWAS Catalog, harmonised", "hmeffectallele hmotherallele", _HARMONISED),
    SumStatsFormat(BAYESGEN, "variant effectallele otherallele neglog10p neffective", "n=ntotal,n"),
    SumStatsFormat(SSF, "chromosome basepairlocation effectallele otherallele"),
    SumStatsFormat("SAIGE", "allele1 allele2 afallele2", "effect_allele=allele2"),
    SumStatsFormat("METAL", "markername allele1 allele2 effect stderr", "effect_allele=allele1"),
    # With OVERLAP ON, N is corrected for the samples that studies share, and Weight is not.
    SumStatsFormat("METAL", "markername allele1 allele2 zscore weight", "effect_allele=allele1 n=n,weight"),
    SumStatsFormat("METAL", "markername allele1 allele2 zscore direction", "effect_allele=allele1"),
    SumStatsFormat("REGENIE", "genpos allele0 allele1 log10p", "effect_allele=allele1 pos=genpos test=test"),
    SumStatsFormat(
        "REGENIE --htp",
        "name ref alt model effect lcieffect ucieffect numcases numcontrols info",
        "variant=name effect_allele=alt freq=aaf test=model",
        derived.HTP,
    ),
    SumStatsFormat("BOLT-LMM", "allele1 allele0 a1freq", "effect_allele=allele1"),
    SumStatsFormat("GEMMA", "rs ps allele1 allele0", "effect_allele=allele1 n=nobs"),
    SumStatsFormat("fastGWA", "chr snp pos a1 a2 n af1"),
    SumStatsFormat("COJO", "snp a1 a2 freq b se p n"),
    SumStatsFormat("FinnGen", "ref alt sebeta afalt", "effect_allele=alt", build="GRCh38"),
    SumStatsFormat(
        "GBMI",
        "ref alt invvarmetabeta invvarmetasebeta",
        "effect_allele=alt beta=invvarmetabeta se=invvarmetasebeta p=invvarmetap freq=allmetaaf",
    ),
    SumStatsFormat(
        "COVID-19 HGI",
        "ref alt allinvvarmetabeta allinvvarmetasebeta",
        "effect_allele=alt beta=allinvvarmetabeta se=allinvvarmetasebeta p=allinvvarmetap freq=allmetaaf "
        "n=allmetasamplen n_cases=allinvvarmetacases n_controls=allinvvarmetacontrols",
    ),
    SumStatsFormat("Neale lab", "variant ncompletesamples ac tstat", "z=tstat", derived.NEALE, "GRCh37"),
    SumStatsFormat(
        "Pan-UKB",
        "chr pos ref alt beta{} se{}",
        "effect_allele=alt beta=beta{} se=se{} neg_log10_p=neglog10pval{} freq=af{},afcontrols{} "
        "low_confidence=lowconfidence{}",
        derived.PAN_UKB,
        "GRCh37",
    ),
    SumStatsFormat(
        GTEX,
        "variantid slope slopese pvalnominal",
        "variant=variantid beta=slope se=slopese p=pvalnominal trait=phenotypeid,geneid",
        derived.GTEX,
    ),
    SumStatsFormat(
        "eQTL Catalogue",
        "moleculartraitid variant ref alt beta se",
        "effect_allele=alt info=r2 trait=moleculartraitid",
        derived.EQTL_CATALOGUE,
        "GRCh38",
    ),
    # Its p-values stop at 3e-310, far short of its z.
    SumStatsFormat(
        "eQTLGen",
        "snp assessedallele otherallele zscore gene",
        "effect_allele=assessedallele chrom=snpchr pos=snppos n=nrsamples p=none trait=gene",
        build="GRCh37",
    ),
    # Z and N are those of the study that went in.
    SumStatsFormat(
        "MTAG",
        "snp a1 a2 mtagbeta mtagse mtagz",
        "beta=mtagbeta se=mtagse z=mtagz p=mtagpval freq=frq,metafreq n=none",
        derived.MTAG,
    ),
    SumStatsFormat(COLOC, "snp beta varbeta", "", derived.COLOC),
    # N counts studies.
    SumStatsFormat("PLINK meta-analysis", "snp n p p(r) q i", "n=none"),
    SumStatsFormat("PLINK 2", "id a1 tstat", "z=tstat test=test"),
    SumStatsFormat("PLINK 2", "id a1 obsct", "test=test"),
    SumStatsFormat("PLINK 1", "snp a1 test nmiss stat", "z=stat test=test"),
    SumStatsFormat("PLINK 1", "snp a1 fa fu"),
    # Its A1 is the reference allele. It keeps the LP of a GWAS-VCF beside its own P, as no other program does.
    SumStatsFormat("MungeSumstats", "lp p", "effect_allele=a2", starts_with=_MUNGESUMSTATS_ORDER),
)
