import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.errors import FileError
from hookbench.engine.prompts.editing.buffers import ConflictError, FunctionBuffer, save_function
from hookbench.engine.prompts.editing.drafts import DraftStore
from hookbench.engine.prompts.editing.line_endings import normalize_newlines, restore_newlines
from hookbench.engine.utils.files import MAX_TEXT_BYTES

LINE_ENDINGS = st.sampled_from(["\n", "\r\n", "\r", "\u2029"])
BOM_ENCODINGS = [("\ufeff", encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
FILE_ENCODINGS = st.sampled_from([("", "utf-8"), ("\ufeff\ufeff", "utf-8"), *BOM_ENCODINGS])


@pytest.fixture
def buffer(files):
    files.directory.mkdir(parents=True)
    files.prompt.write_bytes(b"old\n")
    files.config.write_bytes(b"{} // mine")
    return FunctionBuffer.from_disk(files)


def test_save_changes_only_edited_lines(files):
    files.directory.mkdir(parents=True)

    @given(
        FILE_ENCODINGS, st.lists(LINE_ENDINGS, min_size=1, max_size=8), st.sets(st.integers(0, 8))
    )
    def check_round_trip(form, ends, edited):
        def encode_file(word):
            lines = (
                f"{n} {word if n in edited else 'é'}{end}" for n, end in enumerate([*ends, ""])
            )
            return (form[0] + "".join(lines)).encode(form[1])

        files.prompt.write_bytes(encode_file("old"))
        opened = FunctionBuffer.from_disk(files)
        save_function(opened.with_texts([opened.texts[0].replace("old", "🙂"), ""]))
        assert files.prompt.read_bytes() == encode_file("🙂")

    check_round_trip()
    assert list(files.directory.iterdir()) == [files.prompt]


@given(st.text("ab\r\n\u2029"), st.text("ab\n"))
def test_newline_conversion_round_trips(original, edited):
    assert normalize_newlines(restore_newlines(edited, original)) == edited
    assert restore_newlines(normalize_newlines(original), original) == original


@given(st.lists(LINE_ENDINGS, min_size=1, max_size=8), st.integers(0, 8))
def test_inserted_line_preserves_other_line_endings(ends, at):
    original = "".join(f"{n}{end}" for n, end in enumerate(ends))
    lines = normalize_newlines(original).splitlines(keepends=True)
    lines.insert(at, "new\n")
    assert re.sub("new(\r\n|\r|\n)", "", restore_newlines("".join(lines), original)) == original


def test_save_skips_unmodified_file(buffer, files):
    files.config.write_text("theirs")
    assert save_function(buffer.with_texts(["new", buffer.texts[1]])).texts == ("new", "theirs")


def test_save_writes_nothing_until_conflict_is_resolved(buffer, files):
    files.prompt.write_text("theirs")
    edited = buffer.with_texts(["mine", "{}"])
    with pytest.raises(ConflictError, match="changed by another program"):
        save_function(edited)
    disk = FunctionBuffer.from_disk(files)
    assert disk.texts == ("theirs", "{} // mine")
    assert edited.merge_with(disk, keep_ours=False).texts == ("theirs", "{}")
    assert save_function(edited.merge_with(disk, keep_ours=True)).texts == ("mine", "{}")


def test_external_line_ending_change_is_not_a_conflict(buffer, files):
    files.prompt.write_bytes(b"old\r\n")
    save_function(buffer.with_texts(["mine\n", buffer.texts[1]]))
    assert files.prompt.read_bytes() == b"mine\r\n"


def test_save_treats_unreadable_file_as_conflict(buffer, files):
    files.prompt.write_bytes(b"caf\xe9")
    with pytest.raises(ConflictError):
        save_function(buffer.with_texts(["", buffer.texts[1]]))


def test_failed_save_preserves_original_file(buffer, files, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(FileError, match="No space"):
        save_function(buffer.with_texts(["mine", "{}"]))
    assert FunctionBuffer.from_disk(files) == buffer
    assert len(list(files.directory.iterdir())) == 2


def test_save_rejects_text_over_size_limit(buffer, files):
    with pytest.raises(FileError, match="limit"):
        save_function(buffer.with_texts(["x" * (MAX_TEXT_BYTES + 1), "{}"]))
    assert FunctionBuffer.from_disk(files) == buffer


def test_drafts_round_trip_and_are_deleted_on_revert(buffer, tmp_path):
    before, after = DraftStore(directory := tmp_path / "drafts"), DraftStore(directory)
    before.update_draft(edited := buffer.with_texts(["half a pair \ud83d", "{}"]))
    before.flush()
    (damaged := directory / "damaged.json").write_text('{"parts": [1]}')
    assert [error.path for error in after.load_drafts()] == [damaged]
    assert list(after.buffers.values()) == [edited]
    after.update_draft(edited.with_saved_texts())
    after.flush()
    assert list(directory.iterdir()) == [damaged]


def test_draft_in_the_released_format_loads_and_is_written_identically(tmp_path):
    path = tmp_path / "Plugin" / "Greet" / "skprompt.txt"
    saved = {"text": "Hi\r\n", "encoding": "utf-8", "bom": True}
    part = {"path": str(path), "saved": saved, "text": "Hello\n", "fault": ""}
    stored = {"plugin": "Plugin", "parts": [part]}
    (tmp_path / "released.json").write_text(json.dumps(stored))
    drafts, copy = DraftStore(tmp_path), DraftStore(tmp_path / "copy")
    assert drafts.load_drafts() == []
    [draft] = drafts.buffers.values()
    assert draft.buffers[0].file.to_bytes() == b"\xef\xbb\xbfHello\r\n"
    copy.update_draft(draft)
    copy.flush()
    assert [json.loads(file.read_text()) for file in (tmp_path / "copy").iterdir()] == [stored]
