import io
import sys

import pysam
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.text import open_text

_END_BLOCK_BYTES = 28


def read(path):
    with open_text(path) as stream:
        return stream.read()


def test_a_bgzipped_file_cut_at_the_end_of_a_block(tmp_path):
    (tmp_path / "t").write_text(text := "rs1\t0.5\n" * 20_000)
    pysam.tabix_compress(str(tmp_path / "t"), str(packed := tmp_path / "t.gz"))
    assert read(packed) == text
    packed.write_bytes(packed.read_bytes()[:-_END_BLOCK_BYTES])
    with pytest.raises(InputError, match="truncated"):
        read(packed)


def test_standard_input_is_read_once(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a\r\nb\n")))
    assert read("-") == "a\nb\n"
    assert not sys.stdin.closed
    with pytest.raises(SettingError, match="only one input"):
        read("-")


@pytest.mark.parametrize("content", [b"\x1f", b"x\x8b\x08\x02\x03;\xbc\x92\n", b"id\ty\n" + bytes(20)])
def test_binary_data_are_not_taken_for_windows_1252(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match="not text"):
        read(tmp_path / "t")
