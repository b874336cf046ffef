"""Generated alignments, trees, VCFs, reads, priors and GEO files, as variously spelled, cut short and damaged."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import decode
from bayesgen_cli.io.abc.vcf import read_vcf_loci
from bayesgen_cli.io.alignment import read_alignment
from bayesgen_cli.io.chip.reads import read_fragments
from bayesgen_cli.io.chip.settings import CountingSettings
from bayesgen_cli.io.chip.tables import read_marks
from bayesgen_cli.io.methylation.read import read_methylation
from bayesgen_cli.io.newick import parse_newick
from bayesgen_cli.models.abc.priors import Prior

ENDS = st.sampled_from(["\n", "\r\n"])
NAMES = st.lists(st.from_regex(r"[a-z][A-Za-z0-9_]{0,8}", fullmatch=True), min_size=2, max_size=4, unique=True)


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    def write(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    path = tmp_path_factory.mktemp("properties") / "file.txt"
    return write


def damaged(data, text):
    """One byte is replaced, removed or added."""
    place = data.draw(st.integers(0, len(text) - 1))
    new = data.draw(st.sampled_from([b"", b"\0", b"\xff", b"\n", b"\t", b" ", b"-", b"9", b".", b"'", b"(", b":"]))
    return text.encode()[:place] + new + text.encode()[place + data.draw(st.integers(0, 1)) :]


@st.composite
def alignments(draw):
    names, length, width = draw(NAMES), draw(st.integers(1, 25)), draw(st.integers(1, 25))
    rows = {name: draw(st.text("ACGTNR-", min_size=length, max_size=length)) for name in names}
    spelled = {name: draw(st.sampled_from([text, text.lower(), text.replace("T", "U")])) for name, text in rows.items()}
    starts = range(0, length, width)
    pieces = {name: [text[k : k + width] for k in starts] for name, text in spelled.items()}
    header, form = f" {len(names)} {length}", draw(st.sampled_from(["fasta", "sequential", "interleaved", "maf"]))
    if form == "fasta":
        lines = [line for name in names for line in (f">{name} a note", *pieces[name])]
    elif form == "sequential":
        lines = [header, *(f"{name * (k == 0):10}{piece}" for name in names for k, piece in enumerate(pieces[name]))]
    elif form == "interleaved":
        lines = [header, *(f"{name * (k == 0):10}{pieces[name][k]}" for k in range(len(starts)) for name in names)]
    else:
        lines = ["##maf version=1"]
        for k in range(len(starts)):
            own = {name: pieces[name][k] for name in draw(st.permutations(names))}
            lines += ["", "a", *(f"s {n}.1 {k} {len(t.replace('-', ''))} + 99 {t}" for n, t in own.items())]
    return rows, draw(ENDS).join([*lines, ""])


def rows_of(alignment):
    return dict(zip(alignment.names, map(decode, alignment.codes), strict=True))


@given(alignments(), st.data())
def test_alignments(save, made, data):
    rows, text = made
    assert rows_of(read_alignment(save(text))) == rows
    with suppress(InputError):
        # FASTA and MAF have no mark of their end, so a cut can leave a smaller alignment.
        for name, found in rows_of(read_alignment(save(text[: data.draw(st.integers(0, len(text)))]))).items():
            assert all(letter in (true, "N") for letter, true in zip(found, rows[name], strict=False))
    with suppress(InputError):
        read_alignment(save(damaged(data, text)))


@st.composite
def trees(draw):
    """Each tip's distance from the root, and the text."""
    names = draw(
        st.lists(st.text("ab_1 ,()'", min_size=1, max_size=4).filter(str.strip), min_size=2, unique=True, max_size=6)
    )
    clades = [({name: 0.0}, "'" + name.replace("'", "''") + "'") for name in names]
    while len(clades) > 1:
        depths, parts = {}, []
        for _ in range(min(len(clades), draw(st.sampled_from([2, 3, 1])))):
            (below, text), length = clades.pop(draw(st.integers(0, len(clades) - 1))), draw(st.integers(0, 40)) / 8
            depths |= {name: depth + length for name, depth in below.items()}
            parts.append(text + draw(st.sampled_from([":{}", " : {:e}", "[a, b]:{:.3f}\n"])).format(length))
        clades.append((depths, f"({','.join(parts)}){draw(st.sampled_from(['', '95', '80/100']))}"))
    return clades[0][0], clades[0][1] + ";"


def depths_of(tree):
    depths = np.zeros(len(tree.names))
    for node in range(len(depths) - 2, -1, -1):
        depths[node] = depths[tree.parents[node]] + tree.lengths[node]
    return dict(zip(tree.tips, depths[tree.is_tip], strict=True))


@given(trees(), st.data())
def test_trees(made, data):
    depths, text = made
    assert depths_of(parse_newick(text, "t")) == depths
    with suppress(InputError):
        assert depths_of(parse_newick(text[: data.draw(st.integers(0, len(text)))], "t")) == depths
    with suppress(InputError):
        tree = parse_newick(damaged(data, text).decode(errors="replace"), "t")
        tree.pruned_to(tree.tips)


@given(st.integers(2, 4), st.integers(1, 2), st.integers(1, 6), ENDS, st.data())
def test_vcfs(save, people, ploidy, sites, end, data):
    alleles = np.array(
        data.draw(st.lists(st.integers(0, 2), min_size=(size := sites * people * ploidy), max_size=size))
    )
    lines = ["##fileformat=VCFv4.4", "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join("pqrs"[:people])]
    for position, calls in enumerate(alleles.reshape(sites, people, ploidy), 1):
        lead, more = data.draw(st.sampled_from(["", "|"])), data.draw(st.sampled_from(["", ":1,2/3"]))
        cells = [lead + "|".join(map(str, call)) + more for call in calls]
        lines.append(f"1 {position} . a C,t . . . GT{':X' * bool(more)} {' '.join(cells)}")
    text, sequences = end.join([*lines, ""]).replace(" ", "\t"), alleles.reshape(sites, -1).T
    n, found = len(sequences), read_vcf_loci(save(text)).table.row(0, named=True)
    assert (found["samples"], found["haplotypes"]) == (n, len(set(map(tuple, sequences))))
    assert found["diversity"] == pytest.approx((sequences[:, None] != sequences).sum() / (n * (n - 1)))
    with suppress(InputError):
        assert read_vcf_loci(save(text[: data.draw(st.integers(0, len(text)))])).table["samples"][0] == n
    with suppress(InputError):
        read_vcf_loci(save(damaged(data, text)))


READS = st.tuples(st.sampled_from(["chr1", "1", "X"]), st.integers(100, 999), st.sampled_from("+-."))


@given(st.lists(READS, min_size=1, max_size=8), st.sampled_from("\t "), ENDS, st.data())
def test_bed_reads(save, reads, separator, end, data):
    text = "".join(f"{chrom} {start} {start + 36} r 0 {strand}{end}" for chrom, start, strand in reads)
    text, settings = text.replace(" ", separator), CountingSettings(shift=50, keep_duplicates=True)
    expected = Counter((chrom[-1], start + {"+": 50, "-": -15, ".": 18}[strand]) for chrom, start, strand in reads)
    found = read_fragments(save(text), settings).centres
    assert Counter((key, centre) for key, centres in found.items() for centre in centres) == expected
    with suppress(InputError):
        read_fragments(save(damaged(data, text)), settings)


@given(st.integers(2, 4), st.integers(1, 5), ENDS, st.data())
def test_chromhmm_calls(save, marks, sites, end, data):
    calls = np.array(data.draw(st.lists(st.integers(0, 2), min_size=marks * sites, max_size=marks * sites)))
    calls = np.vstack([np.arange(marks) % 2, calls.reshape(sites, marks)])
    rows = [("cell", "chr1"), [f"H3K{k}" for k in range(marks)], *calls.astype(str)]
    text = "".join("\t".join(row) + end for row in rows)
    expected = np.where(calls == 2, -1, calls)[(calls != 2).any(axis=1)]
    assert read_marks([save(text)], True).values.T.tolist() == expected.tolist()
    with suppress(InputError):
        read_marks([save(damaged(data, text))], True)


FORMULAS = st.recursive(
    st.sampled_from(["a", "2", "0.5", "1e1"]),
    lambda parts: st.builds("({} {} {})".format, parts, st.sampled_from("+-*"), parts) | parts.map("-{}".format),
    max_leaves=6,
)


@given(FORMULAS, st.data())
def test_priors(formula, data):
    text = f"normal({formula}, sd=2)"
    found = Prior({"b": text, "a": 3}).transform(np.ones((1, 1)))
    assert found[0, 0] == pytest.approx(eval(formula, {"a": 3}) + 2)
    with suppress(InputError):
        Prior({"b": damaged(data, text).decode(errors="replace"), "a": 3})


@given(st.integers(1, 3), st.integers(1, 4), st.booleans(), ENDS, st.data())
def test_geo_files(save, samples, probes, soft, end, data):
    cells = st.lists(st.sampled_from(["0.125", "1", "0", "7.5e-1", "null"]), min_size=samples, max_size=samples)
    table = {f"cg{k:08}": data.draw(cells) for k in range(probes)} | {"cg99999999": ["0.5"] * samples}
    iids = [f"GSM{k}" for k in range(samples)]
    tags = [
        data.draw(st.permutations([f"age: {k}", "time: 9:00"][: data.draw(st.integers(1, 2))])) for k in range(samples)
    ]
    if soft:
        lines = []
        for k, iid in enumerate(iids):
            lines += [f"^SAMPLE = {iid}", *(f"!Sample_characteristics_ch1 = {tag}" for tag in tags[k])]
            rows = (f"{table[probe][k]}\t{probe}" for probe in data.draw(st.permutations(list(table))))
            lines += ["!sample_table_begin", "VALUE\tID_REF", *rows, "!sample_table_end"]
    else:
        described = [("!Sample_characteristics_ch1", *(f'"{[*own, ""][k]}"' for own in tags)) for k in range(2)]
        rows = [("!Sample_geo_accession", *iids), *described, ("!series_matrix_table_begin",), ('"ID_REF"', *iids)]
        lines = [*map("\t".join, rows + [(probe, *own) for probe, own in table.items()]), "!series_matrix_table_end"]
    text, expected = end.join([*lines, ""]), np.char.replace(list(table.values()), "null", "nan").astype(float)

    def check(text):
        found = read_methylation(save(text))
        np.testing.assert_array_equal(
            found.to_array()[found.probes["probe"].arg_sort()], expected[:, : found.n_samples]
        )
        assert found.phenotypes["age"].to_list() == [str(k) for k in range(found.n_samples)]
        return found.n_samples

    assert check(text) == samples
    with suppress(InputError):
        # SOFT has no mark of its end, so a cut between samples leaves fewer.
        assert check(text[: data.draw(st.integers(0, len(text)))]) == samples or soft
    with suppress(InputError):
        read_methylation(save(damaged(data, text))).to_array()
