import re
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from agent_hooks.ctk.runner import load_vectors, run_vector

from hookbench.engine.journal.store import Branch, Journal
from tests.conformance.harness import Harness

VECTORS = load_vectors()


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["id"])
async def test_agent_passes_conformance_vector(vector, tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        harness = Harness(vector, journal)
        result = await run_vector(harness, vector)
        head = journal.get_conversation(harness.conversation).head_message_id
        history = list(Branch(journal, harness.conversation, head))
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("journal.db*"))
    assert (result.status, result.failures) == ("pass", []), result.detail

    # The kit's runner checks none of what follows.
    expect, released = vector["expect"], harness.recorder.released_text
    replies = "".join(message.content for message in history if message.role == "assistant")
    if "released_output" in expect:
        assert released == expect["released_output"]
    elif expect.get("run_outcome") == "blocked":
        assert released == ""
    assert replies == released if expect.get("run_outcome") == "completed" else replies in released
    assert replies.encode() in stored
    withheld = expect.get("persisted_must_not_contain", []) + [
        text
        for step in expect.get("interceptions", ())
        if step["interception_point"] == "pre_model_call"
        for text in step.get("context_must_not_contain", ())
    ]
    assert [text for text in withheld if text.encode() in stored] == []


def test_documented_conformance_table_matches_vectors():
    page = (Path(__file__).parents[2] / "docs" / "hooks.md").read_text(encoding="utf-8")
    claimed = {part: int(n) for part, n in re.findall(r"\| `?([\w/ ]+)`? \| (\d+) of \2 \|", page)}
    assert claimed == Counter(vector.get("part") or "no part" for vector in VECTORS)
    assert len(VECTORS) == 75
