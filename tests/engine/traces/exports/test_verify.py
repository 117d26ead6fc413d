import codecs
import json
import os
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.traces.exports.signing import get_local_fingerprint
from hookbench.engine.traces.exports.verify import VerificationError, verify_trace
from tests.support.scripted import make_call
from tests.support.traces import tamper_export


@pytest.fixture
async def export_path(trace_recorder):
    await trace_recorder.run_turns(
        make_call("math.add", a=1, b=2), "Three é", "Again", turn_count=2
    )
    return trace_recorder.save_export()


@pytest.fixture
def lines(export_path):
    return export_path.read_bytes().splitlines(keepends=True)


@pytest.fixture
def get_failure(tmp_path):
    def verify_lines(lines):
        (path := tmp_path / "altered.jsonl").write_bytes(b"".join(lines))
        with pytest.raises(VerificationError) as caught:
            verify_trace(path)
        return caught.value.kind, caught.value.entry_seq

    return verify_lines


def locate_entries(lines):
    """Return the line index and `seq` of each entry."""
    parsed_lines = enumerate(map(json.loads, lines))
    return [
        (index, line["entry"]["seq"]) for index, line in parsed_lines if line["type"] == "entry"
    ]


def test_verify_reports_signer(export_path, trace_recorder, lines):
    file = verify_trace(export_path)
    assert (file.conversation, file.turn, file.entries) == (
        trace_recorder.conversation_id,
        None,
        len(locate_entries(lines)),
    )
    assert file.signer == get_local_fingerprint(trace_recorder.journal.path)


def test_verify_accepts_empty_conversation(trace_recorder):
    assert verify_trace(trace_recorder.save_export()).entries == 0


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.rstrip(),
        lambda data: b"\n" + data.replace(b"\n", b" \n\n"),
    ],
    ids=["crlf", "bom", "no last line end", "blank lines"],
)
def test_verify_ignores_bom_and_whitespace(export_path, transform):
    before = verify_trace(export_path)
    export_path.write_bytes(transform(export_path.read_bytes()))
    assert verify_trace(export_path) == before


def test_verify_identifies_changed_removed_reordered_or_repeated_entry(lines, get_failure):
    positions = locate_entries(lines)
    for index, seq in positions:
        changed = lines[index].replace(b'"time":"2', b'"time":"1')
        assert get_failure([*lines[:index], changed, *lines[index + 1 :]]) == ("changed", seq)
        assert get_failure(lines[:index] + lines[index + 1 :]) == ("removed", seq)
        assert get_failure(lines[: index + 1] + lines[index:]) == ("added", seq + 1)
    for (index, seq), (next_index, _) in pairwise(positions):
        swapped = list(lines)
        swapped[index], swapped[next_index] = lines[next_index], lines[index]
        assert get_failure(swapped) == ("reordered", seq)


def test_verify_attributes_body_changes_to_their_entry(lines, get_failure):
    index = next(index for index, line in enumerate(lines) if b"Three" in line)
    seq = json.loads(lines[index + 1])["entry"]["seq"]
    assert get_failure([line.replace(b"Three", b"Four") for line in lines]) == ("changed", seq)
    assert get_failure(lines[:index] + lines[index + 1 :]) == ("changed", seq)


def test_verify_detects_truncation_at_every_line(lines, get_failure):
    for index in range(1, len(lines)):
        assert get_failure(lines[:index])[0] == "cut_off"
        assert get_failure([*lines[:index], lines[index][:-20]])[0] == "cut_off"


def test_verify_detects_truncation_with_rewritten_head(lines, get_failure):
    head, (index, seq) = json.loads(lines[-1]), locate_entries(lines)[-3]
    head |= {"entries": seq + 1, "hash": json.loads(lines[index])["hash"]}
    moved = json.dumps(head, separators=(",", ":")).encode()
    assert get_failure([*lines[: index + 1], moved]) == ("signature", None)


def test_verify_detects_changed_title_and_trailing_lines(lines, get_failure):
    assert (
        get_failure([lines[0].replace(b'"title":"', b'"title":"!'), *lines[1:]])[0] == "signature"
    )
    assert get_failure([*lines, lines[-2]])[0] == "added"


def test_recomputed_chain_fails_signature_or_changes_signer(
    export_path, lines, get_failure, other_installation
):
    signer = verify_trace(export_path).signer
    tamper_export(
        export_path,
        lambda _, lines: lines[-1]["entry"].update(turn=9),
        other_installation.journal.path,
    )
    assert verify_trace(export_path).signer != signer
    *forged, head = export_path.read_bytes().splitlines(keepends=True)
    own = {key: json.loads(lines[-1])[key] for key in ("key", "signature")}
    head = json.dumps(json.loads(head) | own, separators=(",", ":")).encode()
    assert get_failure([*forged, head]) == ("signature", None)


def test_verify_detects_widened_gap(export_path, trace_recorder, get_failure):
    lines = trace_recorder.save_export(turn=2).read_bytes().splitlines(keepends=True)
    index = max(index for index, line in enumerate(lines) if b'"kind":"gap"' in line)
    gap, hidden = json.loads(lines[index]), json.loads(lines[index + 1])
    gap["hash"], gap["entry"]["last"] = hidden["hash"], hidden["entry"]["seq"]
    widened = json.dumps(gap, separators=(",", ":")).encode() + b"\n"
    assert get_failure([*lines[:index], widened, *lines[index + 2 :]])


@given(st.data())
def test_verify_detects_any_changed_byte(lines, tmp_path, data):
    whole = bytearray(b"".join(lines))
    index = data.draw(
        st.integers(0, len(whole) - 2) | st.integers(len(whole) - 350, len(whole) - 2)
    )
    whole[index] ^= data.draw(st.integers(1, 255))
    (path := tmp_path / "flipped.jsonl").write_bytes(whole)
    with pytest.raises(FileError):
        verify_trace(path)


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "no valid header"),
        (b"<!DOCTYPE html>", "no valid header"),
        (b"[" * 100_000, "no valid header"),
        (b'{"type":"header","format":"hookbench-trace","version":1}', "no valid header"),
        (b'{"type":"header","format":"hookbench-trace","version":2}', "version 2. Upgrade"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"x" * (2 << 20), "line over 1 MiB"),
    ],
    ids=["empty", "html", "deep", "bare", "newer", "utf-16", "endless"],
)
def test_verify_rejects_other_file_formats(tmp_path, content, expected_error):
    (path := tmp_path / "other").write_bytes(content)
    with pytest.raises(FileError, match=expected_error) as caught:
        verify_trace(path)
    assert not isinstance(caught.value, VerificationError)


def test_verify_rejects_special_and_missing_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, expected_error in (
        ("pipe", "not a regular"),
        (".", "not a regular"),
        ("gone", "No such"),
    ):
        with pytest.raises(FileError, match=expected_error):
            verify_trace(tmp_path / name)
