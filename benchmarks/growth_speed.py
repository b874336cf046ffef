"""`growth` against gamlss, VGAM, lme4 and metafor, as whole processes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import (
    BAYESGEN,
    UnavailableError,
    markdown_table,
    need_data,
    need_program,
    run_once,
    side_by_side,
)

_START = "d <- read.delim(commandArgs(TRUE)[1]); ages <- seq(0.25, 21, 0.25); cents <- c(3, 10, 25, 50, 75, 90, 97)\n"
_SAVE = "\nwrite.table(out, 'peer.tsv', sep = '\\t', row.names = FALSE, quote = FALSE)"
_SCRIPTS = {
    "gamlss": """d$x <- d$age^(1/3)
m <- gamlss(bmi ~ pb(x), ~ pb(x), ~ pb(x), family = BCCG, data = d, trace = FALSE)
p <- predictAll(m, newdata = data.frame(x = ages^(1/3)), data = d)
out <- data.frame(age = ages, sapply(cents / 100, qBCCG, p$mu, p$sigma, p$nu))""",
    "VGAM": """d$x <- d$age^(1/3)
m <- vgam(bmi ~ s(x, df = c(4, 11.5, 5.5)), lms.bcn(zero = NULL), data = d)
p <- predict(m, data.frame(x = ages^(1/3)))
out <- data.frame(age = ages, p[, 2] * (1 + outer(p[, 1] * exp(p[, 3]), qnorm(cents / 100)))^(1 / p[, 1]))""",
    "lme4": """out <- NULL
for (w in list(c(0.038, 1.5), c(1.5, 13))) {
  s <- subset(d, age >= w[1] & age <= w[2] & !is.na(bmi))
  centre <- round(mean(range(s$age)), 2); s$t <- s$age - centre; s$r <- sqrt(s$age) - sqrt(centre)
  f <- log(bmi) ~ r + I(r^2) + I(r^3) + sex + (t | id)
  if ("genotype" %in% names(d)) {
    k <- s[!duplicated(s$id), ]; s$g <- s$genotype - c(tapply(k$genotype, k$cohort, mean))[s$cohort] + mean(k$genotype)
    f <- update(f, . ~ . + cohort * t + g * (r + I(r^2) + I(r^3)))
  }
  m <- lmer(f, s); own <- coef(m)$id
  out <- rbind(out, data.frame(estimate = c(fixef(m)[1:5], sigma(m), logLik(m))))
}""",
    "metafor": """edges <- c(0, .5, 1.5, 2.5, 3.5, 4.5, 5.5, 7, 9, 11, 13)
d$band <- cut(d$age, edges, right = FALSE, include.lowest = TRUE)
out <- do.call(rbind, lapply(split(d, d$band), function(b) {
  e <- sapply(split(b, b$cohort), function(s) {
    x <- rowsum(cbind(1, log(s$bmi), s$genotype, s$sex == "male", s$age, s$age^2), s$id); x <- x / x[, 1]
    coef(summary(lm(x[, 2] ~ x[, 3:6])))[2, 1:2]
  })
  with(rma(e[1, ], sei = e[2, ], method = "EE"), data.frame(beta = c(beta), se))
}))""",
}
Agreement = Callable[[Path, pl.DataFrame], str]


def _read(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", null_values="NA", infer_schema_length=None)


def _centiles(folder: Path, peer: pl.DataFrame) -> str:
    ours = _read(folder / "ours.curves.tsv").join(peer.select("age"), "age", maintain_order="left")
    gaps = np.abs(ours.select(pl.col(r"^p\d+$")).to_numpy() / peer.drop("age").to_numpy() - 1)
    assert gaps.max() < 0.02
    return f"centiles within {gaps.max():.2%}, {gaps.mean():.2%} on average"


def _close(ours: np.ndarray, theirs: np.ndarray, what: str) -> str:
    gap = np.abs(ours / theirs - 1).max()
    assert gap < 1e-3
    return f"{what} to {int(-np.log10(max(gap, 1e-9)))} digits"


def _mixed(folder: Path, peer: pl.DataFrame) -> str:
    names = r"^\w+:(intercept|root_age|root_age\^.|sex=male|sd_residual|reml_log_likelihood)$"
    ours = _read(folder / "ours.summary.tsv").filter(pl.col("parameter").str.contains(names))
    return _close(ours["estimate"].to_numpy(), peer["estimate"].to_numpy(), "estimates and likelihood")


def _bands(folder: Path, peer: pl.DataFrame) -> str:
    return _close(_read(folder / "ours.bands.tsv")["beta", "se"].to_numpy(), peer.to_numpy(), "effects and SEs")


def run(folder: Path) -> str:
    rscript, rows = need_program("Rscript"), []
    if run_once([rscript, "-e", f"cat(all(c{tuple(_SCRIPTS)} %in% .packages(TRUE)))"], folder).stdout != "TRUE":
        raise UnavailableError(f"Rscript lacks one of {', '.join(_SCRIPTS)}")
    dutch, berkeley = need_data("growth-dutch-boys") / "bmi.tsv", need_data("growth-berkeley") / "growth.tsv"
    run_once([BAYESGEN, "simulate", "growth", "--children", 20_000, "--out", "large"], folder)
    large = folder / "large.data.tsv"
    jobs: list[tuple[str, str, Path, str, Agreement, int]] = [
        ("lms", "7,294 Dutch boys", dutch, "gamlss", _centiles, 0),
        ("lms", "7,294 Dutch boys", dutch, "VGAM", _centiles, 3),
        ("mixed", "136 Berkeley children", berkeley, "lme4", _mixed, 5),
        ("mixed", "20,000 simulated children", large, "lme4", _mixed, 0),
        ("by-age", "20,000 simulated children", large, "metafor", _bands, 3),
    ]
    for analysis, label, data, package, agreement, repeats in jobs:
        (folder / "peer.R").write_text(f"suppressMessages(library({package}))\n{_START}{_SCRIPTS[package]}{_SAVE}")
        command = [BAYESGEN, "growth", analysis, "--data", data, "--threads", 1, "--out", "ours"]
        command += ["--degree", 3] * (package == "lme4")
        if repeats:
            ours, peer = side_by_side([command, [rscript, "peer.R", data]], folder, repeats)
        else:
            (ours,), peer = side_by_side([command], folder), run_once([rscript, "peer.R", data], folder)
        times = f"{peer.seconds:.2f} s", f"{ours.seconds:.2f} s", f"{peer.seconds / ours.seconds:.1f}x"
        rows.append([f"`{analysis}`, {label}", package, *times, agreement(folder, _read(folder / "peer.tsv"))])
    return markdown_table(["Job", "Peer", "Its time", "bayesgen", "Speed-up", "Agreement"], rows)
