"""The options that say where LD scores come from, and the reading of those scores.

They are computed from an LD *store*, bayesgen's own file of correlations, or read from ldsc's files. Those come in
*sets* that share a prefix, with a file for each chromosome or one for the genome. The *reference* scores (--ref-ld) are
the regressors, and the *weight* scores (--w-ld) give the regression weights. The annotations' *overlap* is the number
of variants in each pair of them, which enrichment needs.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from bayesgen.analyses.ldsc.options import CommonVariantOptions, PerTraitOption, number_list
from bayesgen.inputs.ld import LdOptions, load_ld
from bayesgen.options import FilePath, Files, Option, Options, Switch, files, switch, text
from bayesgen.run import Run
from bayesgen_cli.base.errors import InputError, SettingError, flag
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Stages, without_units

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_scores import LDScores
    from bayesgen_cli.data.sumstats import SumStats
    from bayesgen_cli.io.ldsc.prefixes import LdscPrefix
    from bayesgen_cli.models.ldsc.scored import Scored

Prefixes = Option[FilePath | Sequence[FilePath] | None, str | None]
_LDSC_FILE_OPTIONS = ("ref_ld", "ref_ld_chr", "w_ld", "w_ld_chr", "chromosomes", "m", "frqfile", "frqfile_chr")


def _prefix(help: str, metavar: str = "PREFIX", **more: Any) -> Any:
    """Declare an option that names the prefix of a set of ldsc's files."""
    return text(help, metavar, accepted="path", **more)


def _parse_chromosomes(given: str) -> tuple[int, ...]:
    """Expand a list of numbers and ranges, such as `1-5,7`, into sorted chromosome numbers."""
    numbers: set[int] = set()
    for item in given.split(","):
        ends = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", item.strip())
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise click.BadParameter(f"{item!r}: give numbers and ranges, as in 1-5,7-22.")
        numbers.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return tuple(sorted(numbers))


class ScoreSourceOptions(LdOptions, CommonVariantOptions):
    ref_ld_chr: Prefixes = _prefix(
        "In place of --ld, ldsc's LD scores. The chromosome follows the prefix, or replaces @. Commas join sets.",
        "PREFIX[,...]",
    )
    w_ld_chr: Prefixes = _prefix("LD scores over the regression variants, for the weights.")
    ref_ld: Prefixes = _prefix("As --ref-ld-chr, for one file.", "PREFIX[,...]")
    w_ld: Prefixes = _prefix("As --w-ld-chr, for one file.")
    chromosomes: Option[str | int | Sequence[int] | None, tuple[int, ...]] = Option(
        "The chromosomes whose files to use.",
        (),
        convert=_parse_chromosomes,
        metavar="1-5,7-22",
        shown_default="all, with no gap",
        accepted="str or list of int",
    )
    m: PerTraitOption = number_list(
        "The number of variants in each annotation, in place of the .M_5_50 files.", "M[,...]", spelling="--M"
    )


class AnnotationOptions(Options):
    annot: Files = files(
        "Annotations: a BED file, a table keyed by variant, or ldsc's .annot.gz, with @ for the chromosome. Repeatable."
    )
    thin_annot: Switch = switch(
        "Read --annot in ldsc's format, whatever its name. A thin file is detected without this."
    )


class PartitionedScoreOptions(ScoreSourceOptions, AnnotationOptions):
    overlap_annot: Switch = switch("Read the .annot files, to allow for their overlap.")
    frqfile_chr: Prefixes = _prefix(
        "PLINK's .frq files, which counting the annotations' overlap needs.", shown_default="beside the scores"
    )
    frqfile: Prefixes = _prefix("As --frqfile-chr, for one file.")


class ScoreSource:
    """The LD scores that the options name. Making one checks that those options agree with each other."""

    def __init__(self, options: ScoreSourceOptions, run: Run) -> None:
        # Recast the options as the fullest kind, so that an analysis without annotations has their defaults.
        keywords = {
            name: given for name, given in options.keywords.items() if name in PartitionedScoreOptions.declared()
        }
        self._options, self._run = PartitionedScoreOptions.checked(keywords), run
        self._check()

    def _check(self) -> None:
        """Require LD scores from either an LD store or ldsc's files, with only the options that suit that source."""
        options = self._options
        for name in ("ref_ld", "w_ld", "frqfile"):
            if getattr(options, name) and getattr(options, f"{name}_chr"):
                raise SettingError(f"give {flag(name)} or {flag(name)}-chr, not both.")
        for_ldsc_files = options.given(*_LDSC_FILE_OPTIONS)
        if options.ld and for_ldsc_files:
            raise SettingError(f"{for_ldsc_files[0]} is for ldsc's files, and --ld for a store. Give one kind.")
        if options.thin_annot and not options.annot:
            raise SettingError("--thin-annot describes the file of --annot. Give that too.")
        if options.ld:
            return
        if not ((options.ref_ld or options.ref_ld_chr) and (options.w_ld or options.w_ld_chr)):
            raise SettingError("LD scores are needed. Give --ld LD.h5, or both --ref-ld-chr and --w-ld-chr.")
        if options.annot:
            raise SettingError("--annot needs --ld. With ldsc's files, add the annotations' scores to --ref-ld-chr.")
        if options.chromosomes and not any(p.by_chromosome for p in self._prefixes("ref_ld") + self._prefixes("w_ld")):
            raise SettingError("--chromosomes picks among the files of --ref-ld-chr. Leave it out.")
        has_frequencies = options.frqfile or options.frqfile_chr
        if has_frequencies and (options.not_m_5_50 or bool(options.frqfile) != bool(options.ref_ld)):
            raise SettingError(
                "--frqfile goes with --ref-ld, --frqfile-chr with --ref-ld-chr, and neither with --not-M-5-50."
            )
        if options.m and (None in options.m or sum(filter(None, options.m)) <= 0):
            raise SettingError(
                "--M counts variants. Give one number for each column of LD scores, with a positive sum."
            )

    def _prefixes(self, name: str) -> list[LdscPrefix]:
        """List the sets of files that an option names, in either of its forms, such as `--w-ld` and `--w-ld-chr`."""
        from bayesgen_cli.io.ldsc.prefixes import prefixes

        if given := getattr(self._options, f"{name}_chr"):
            return prefixes(given, True, f"{flag(name)}-chr")
        given = getattr(self._options, name)
        return prefixes(given, False, flag(name)) if given else []

    @property
    def chromosomes(self) -> Sequence[int | None]:
        """List the chromosomes for which every set of files must have one. It is `[None]` for one genome-wide file.

        Without --chromosomes, they run from 1 to the highest that any set has, unless the first set has only one.
        """
        first, *others = self._prefixes("ref_ld") + self._prefixes("w_ld")
        numbers = first.chromosomes(self._options.chromosomes)
        if self._options.chromosomes or len(numbers) == 1:
            return numbers
        in_other_sets = (number for other in others if other.by_chromosome for number in other.present())
        highest = max([len(numbers), *in_other_sets])
        return range(1, highest + 1)

    @property
    def counts_ending(self) -> str:
        """The ending of the files that count the variants in each annotation."""
        from bayesgen_cli.io.ldsc.prefixes import ALL_COUNTS, COMMON_COUNTS

        return ALL_COUNTS if self._options.not_m_5_50 else COMMON_COUNTS

    def read_files(self, overlap: bool = False) -> LDScores:
        """Read ldsc's scores with their weight scores and, if `overlap` is set, with the annotations' overlap."""
        from bayesgen_cli.io.ldsc.scores import read_scores

        options, threads = self._options, self._run.threads
        reference_sets = self._prefixes("ref_ld")
        weight_sets = self._prefixes("w_ld")
        chromosomes = self.chromosomes
        # These are the numbers of --M, or else the ending of the files to read them from.
        variant_counts = [number for number in options.m if number is not None] or self.counts_ending
        scores = weights = read_scores(reference_sets, chromosomes, variant_counts, threads)
        if [prefix.pattern for prefix in weight_sets] != [prefix.pattern for prefix in reference_sets]:
            both_by_chromosome = reference_sets[0].by_chromosome and weight_sets[0].by_chromosome
            weight_chromosomes = chromosomes if both_by_chromosome else weight_sets[0].chromosomes(options.chromosomes)
            weights = read_scores(weight_sets, weight_chromosomes, None, threads)
        if len(weights.values) > 1:
            raise InputError(
                f"{weights.source}: regression weights are one column of LD scores, and this has "
                f"{len(weights.values)}. Give {weight_sets[0].option} plain scores over the regression variants."
            )
        scores = scores.with_weights(weights)
        if overlap and len(scores.values) > 1:
            scores = self._with_overlap(scores, reference_sets, chromosomes)
        elif options.overlap_annot or options.frqfile or options.frqfile_chr:
            log.warning("This run gives no enrichment, so it does not read the .annot and .frq files.")
        self._run.add_inputs(scores.sources)
        log.info(f"LD scores of {scores.variants.height:,} variants, in {len(scores.values)} column(s).")
        return scores

    def _with_overlap(self, scores: LDScores, sets: list[LdscPrefix], chromosomes: Sequence[int | None]) -> LDScores:
        """Add the annotations' overlap to the scores, where it can be known.

        It is counted from the .annot and .frq files if those are asked for or are all there. Without them, it is known
        only if the annotations are disjoint.
        """
        from bayesgen_cli.io.ldsc.overlap import with_overlap, with_overlap_if_plain
        from bayesgen_cli.io.ldsc.prefixes import ANNOT, FRQ

        options, given = self._options, self._prefixes("frqfile")
        frq = None
        if not options.not_m_5_50:  # Only common variants are counted, so their frequencies are needed.
            beside_scores = [prefix for prefix in sets if prefix.find(chromosomes[0], FRQ)]
            frq = next(iter(given + beside_scores), None)
        countable = frq is not None or options.not_m_5_50
        if options.overlap_annot and not countable:
            raise SettingError("--overlap-annot needs the panel's frequencies. Give --frqfile-chr, or --not-M-5-50.")
        if options.overlap_annot or given or (countable and all(prefix.find(chromosomes[0], ANNOT) for prefix in sets)):
            return with_overlap(scores, sets, frq, chromosomes, check_counts=not options.m, threads=self._run.threads)
        return with_overlap_if_plain(scores, sets, chromosomes[0])

    def read_annotations(self, panel: LDPanel) -> tuple[pl.DataFrame | None, pl.DataFrame]:
        """Give the annotations of a store's variants, with a base annotation, and the rows that were dropped."""
        from bayesgen_cli.data.dropped import nothing_dropped
        from bayesgen_cli.io.ldsc.annot import read_annotation_set

        if not self._options.annot:
            return None, nothing_dropped()
        annotations = read_annotation_set(self._options.annot, panel, thin=self._options.thin_annot, base=True)
        self._run.add_inputs(annotations.sources)
        return annotations.table, annotations.dropped

    def plan_scored(self, stats: SumStats, overlap: bool = True) -> Stages[Scored]:
        """Plan the work that gives one study's variants with their LD scores. The plan is run later, perhaps in shards.

        Scores in ldsc's files are read at once, which leaves the plan nothing to do. Those of a store must be computed.
        """
        import polars as pl

        from bayesgen_cli.models.ldsc.scored import match_study, plan_with_panel, with_scores

        if not self._options.ld:
            scored = with_scores(stats, self.read_files(overlap), overwrite=True)
            return without_units(lambda: scored)
        panel = load_ld(self._options, self._run)
        annotations, dropped = self.read_annotations(panel)
        stats = replace(stats, dropped=pl.concat([stats.dropped, dropped]))
        study = match_study(stats, panel.variants, panel.name, signed=False)
        common_only, threads = not self._options.not_m_5_50, self._run.threads
        stages = plan_with_panel([study], panel, annotations, common_only=common_only, threads=threads)
        return stages.then(lambda studies: studies[0])
