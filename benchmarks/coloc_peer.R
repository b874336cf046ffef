# Rscript coloc_peer.R FIRST SECOND [LD]: the coloc package on two files. Writes peer.tsv, and prints the fits' time.
suppressMessages({library(coloc); library(data.table)})
setDTthreads(1)
files <- commandArgs(TRUE)
read <- function(path, ...) if (endsWith(path, ".gz")) fread(cmd = paste("gzip -dc", shQuote(path)), ...) else fread(path, ...)

read_study <- function(path) {
  if (grepl("[.]vcf", path)) {
    header <- grep("^##SAMPLE", readLines(path, 1000), value = TRUE)
    vcf <- read(path, skip = "#CHROM")
    fields <- lapply(tstrsplit(vcf[[10]], ":")[c(1, 2, 4)], as.numeric)
    return(data.table(snp = paste0("chr", paste(vcf[[1]], vcf$POS, vcf$REF, vcf$ALT, sep = "_")), beta = fields[[1]],
      varbeta = fields[[2]]^2, MAF = pmin(fields[[3]], 1 - fields[[3]]),
      N = as.numeric(sub(".*TotalControls=([0-9]+).*", "\\1", header))))
  }
  if ("varbeta" %in% strsplit(readLines(path, 1), "\t")[[1]]) return(read(path))
  eqtl <- read(path, select = c("molecular_trait_id", "variant", "beta", "se", "maf", "an"))
  unique(eqtl[, .(gene = molecular_trait_id, snp = variant, beta, varbeta = se^2, MAF = maf, N = an / 2)], by = c("gene", "snp"))
}

dataset <- function(rows) {
  data <- list(type = "quant", snp = rows$snp, beta = rows$beta, varbeta = rows$varbeta, MAF = rows$MAF, N = rows$N[1])
  data$sdY <- rows[["sdY"]][1]
  if (!is.null(ld)) data$LD <- ld
  data
}

first <- read_study(files[1])
second <- read_study(files[2])
if (is.null(second[["gene"]])) second[, gene := "trait"]
second[, row := chmatch(snp, first$snp)]
genes <- split(second[!is.na(row)], by = "gene")
ld <- if (length(files) > 2) as.matrix(read(files[3]))
if (!is.null(ld)) rownames(ld) <- colnames(ld)
pairs <- lapply(genes, function(gene) list(dataset(first[gene$row]), dataset(gene)))

sink(nullfile())
seconds <- system.time(suppressMessages(suppressWarnings({
  if (!is.null(ld)) signals <- runsusie(dataset(first))
  results <- lapply(pairs, function(pair) {
    if (is.null(ld)) as.list(coloc.abf(pair[[1]], pair[[2]])$summary) else coloc.susie(signals, runsusie(pair[[2]]))$summary
  })
})))[["elapsed"]]
sink()
fwrite(rbindlist(results, idcol = "gene"), "peer.tsv", sep = "\t")
cat(seconds, "\n")
