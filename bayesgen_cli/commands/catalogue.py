"""The commands, each with its line of help. Listing them here lets `--help` import none."""

COMMANDS = {
    "import": "Convert genotypes, methylation or a published LD panel into an HDF5 store.",
    "check": "Say what matches, what would be dropped and what a fit would cost.",
    "polygenic": "Marker effects, heritability and predictions, from genotypes or summary statistics.",
    "score": "Apply marker effects to genotypes.",
    "sumstats": "Read, check, harmonise and convert GWAS summary statistics.",
    "ld": "Build the LD store from genotypes.",
    "ldsc": "Heritability and genetic correlation from summary statistics.",
    "finemap": "Inclusion probabilities and credible sets for the variants of each locus.",
    "coloc": "Whether a GWAS shares a causal variant with another trait, or with each gene's expression.",
    "gwas": "Test each variant against a trait, allowing for population structure.",
    "meta": "Combine the summary statistics of several studies.",
    "growth": "A variant's effect on children's growth: by age, in centiles, and in timing.",
    "profile": "Clusters of survey answers or genotypes, and each one's risk of an outcome.",
    "refree-ewas": "Methylation against a trait, adjusted for cell mixture without a reference.",
    "histone-net": "The network of histone marks, from ChIP-seq reads, counts or presence calls.",
    "abc": "Likelihood-free inference, for the coalescent or a simulator of your own.",
    "subst-em": "Substitution rates that depend on the neighbouring bases, from an alignment.",
    "submit": "Run a command on SLURM, as an array of shards and their merge.",
    "merge": "Write the results of a run that was split with --shard.",
    "compile": "Compile every kernel now, so that later runs start at once.",
    "completion": "Print the script that completes commands and options in a shell.",
    "verify": "Test the methods' calibration on simulations.",
    "simulate": "Make inputs with known truth.",
    "report": "Turn a run's output into one HTML page.",
    "demo": "Run a small simulated analysis from start to end.",
}
GROUPS = {
    "ldsc": {
        "scores": "LD scores, plain or by annotation.",
        "h2": "Heritability: in all, by annotation, or a scan of cell types.",
        "rg": "Genetic correlation of a pair of traits, or of all pairs of many.",
        "local": "Heritability and genetic correlation in each LD block (HDL-L).",
        "mediated": "Heritability that acts through gene expression (MESC).",
        "effect-sizes": "The distribution of effect sizes, and discoveries at larger N (FMR).",
    },
    "growth": {
        "by-age": "The per-allele effect in each age band and cohort, meta-analysed.",
        "lms": "Centile curves by sex and genotype, and z-scores from them or from a reference.",
        "shift": "The per-allele shift in developmental age, with the age by genotype interaction.",
        "mixed": "Each child's adiposity peak and rebound, and their association with genotype.",
    },
    "simulate": {
        "genotypes": "PLINK 1 genotypes with linkage disequilibrium.",
        "trait": "A trait, covariates and annotations for your genotypes.",
        "polygenic": "Genotypes and a trait, for `polygenic`.",
        "sumstats": "Summary statistics for the variants of an LD store.",
        "methylation": "Mixed cells and a confounded trait, for `refree-ewas`.",
        "histones": "Counts and presence calls from a known network, for `histone-net`.",
        "structured": "Genotypes and traits of a structured sample, for `gwas`.",
        "studies": "Several studies of one trait, for `meta`.",
        "growth": "Cohorts of children with a known effect, for `growth`.",
        "profiles": "Survey answers in known clusters, for `profile`.",
        "coalescent": "A sample of sequences from the coalescent, for `abc`.",
        "alignment": "Sequences evolved along a tree with a CpG effect, for `subst-em`.",
    },
}
"""The commands that have subcommands."""
WITH_OWN_MODULE = ("import", "check", "verify", "submit", "merge", "compile", "completion", "report", "demo")
"""Each of these is `command` in the module of its name. The others are made from the functions of `bayesgen`."""
