"""Conversations recorded by the real turn loop, for the tests of export, import and replay."""

import hashlib
import json
from contextlib import asynccontextmanager, closing

import pytest

from hookbench.engine.agent.agent import Agent
from hookbench.engine.hooks.desk import Authority
from hookbench.engine.journal.serialization import compute_chain_hash, encode_json
from hookbench.engine.journal.store import Branch, Journal
from hookbench.engine.tools.pure import PURE_TOOLS
from hookbench.engine.traces.exports import signing
from hookbench.engine.traces.exports.export import save_trace
from hookbench.engine.traces.exports.jsonl import format_head_line
from tests.support.scripted import ScriptedModel


class ScriptedConversation:
    """Records one conversation in a new journal in `directory`."""

    def __init__(self, directory):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.journal = Journal(directory / "journal.sqlite3")
        self.conversation_id = self.journal.create_conversation({})
        self.location = self.journal.path, self.conversation_id

    def close(self):
        self.journal.close()

    async def record_event(self, event):
        self.journal.record_event(self.conversation_id, event)

    @asynccontextmanager
    async def open_session(
        self, *replies, tools=PURE_TOOLS, approver=None, breakpoints=None, **options
    ):
        authority = Authority(approver, self.journal, self.conversation_id, breakpoints)
        model = ScriptedModel(*replies)
        async with Agent(
            model, tools, authority=authority, sink=self.record_event, **options
        ) as agent:
            yield agent

    def get_branch(self, after=None):
        head = self.journal.get_conversation(self.conversation_id).head_message_id
        return Branch(self.journal, self.conversation_id, head if after is None else after)

    async def run_turns(
        self, *replies, prompt="Go", turn_count=1, after=None, system="", **options
    ):
        """Run `turn_count` turns in one session, and return the last turn's result."""
        async with self.open_session(*replies, **options) as agent:
            for _ in range(turn_count):
                result = await agent.run(prompt, self.get_branch(after), system=system)
        return result

    def save_export(self, export_format="jsonl", **options):
        path = self.directory / f"trace.{export_format}"
        save_trace(*self.location, path, export_format, **options)
        return path


@pytest.fixture
def trace_recorder(tmp_path):
    with closing(ScriptedConversation(tmp_path / "local")) as recorder:
        yield recorder


@pytest.fixture
def other_installation(tmp_path):
    """A second journal, with its own signing key."""
    with closing(ScriptedConversation(tmp_path / "other")) as recorder:
        yield recorder


def read_journal_files(journal):
    """Return the bytes of all journal files. This releases SQLite's locks in this process."""
    return b"".join(path.read_bytes() for path in journal.path.parent.glob("journal*"))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def tamper_export(path, edit_lines, journal_path):
    """Call `edit_lines(header, lines)`, then rehash and sign with the key of `journal_path`."""
    header, *lines, _ = read_json_lines(path)
    edit_lines(header, lines)
    texts = [encode_json(header)]
    head_hash = header["conversation"]
    new_hashes = {}
    for line in lines:
        if line["type"] == "body":
            old, line["hash"] = line["hash"], compute_chain_hash("", encode_json(line["value"]))
            new_hashes[old] = line["hash"]
        else:
            text = encode_json(line["entry"])
            for old, new in new_hashes.items():
                text = text.replace(old, new)
            line["entry"] = json.loads(text)
            line["hash"] = head_hash = compute_chain_hash(head_hash, text)
        texts.append(encode_json(line))
    signed = "".join(f"{text}\n" for text in texts).encode()
    key = signing.load_signing_key(journal_path)
    count = sum(line["type"] == "entry" for line in lines)
    signature = signing.sign_digest(key, hashlib.sha256(signed).digest())
    path.write_bytes(
        signed + format_head_line(count, head_hash, signing.get_public_key(key), signature).encode()
    )
