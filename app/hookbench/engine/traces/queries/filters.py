"""Filtering the steps of a trace by point, verdict, tool and text."""

import json
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from hookbench.engine.journal.database.connection import Database
from hookbench.engine.journal.entries import Entry, parse_entry
from hookbench.engine.journal.serialization import encode_json
from hookbench.engine.utils.json_values import replace_surrogates

_DECISION = "json_extract(data, '$.record.verdict.decision')"
VERDICT_CONDITIONS = {
    "allowed": f"{_DECISION} = 'allow'",
    "warned": "json_extract(data, '$.record.verdict.warnings[0]') IS NOT NULL",
    "changed": f"{_DECISION} = 'transform'",
    "asked": "json_extract(data, '$.facts.approval') IS NOT NULL",
    "denied": f"{_DECISION} = 'deny'",
}
_MATCHING_BODIES = """
    SELECT hash FROM bodies WHERE conversation = :conversation AND json GLOB :json_glob
"""
_MATCHING_REPLIES = f"""
    SELECT id FROM messages JOIN entries USING (conversation, seq)
    WHERE conversation = :conversation AND role = 'assistant'
    AND json_extract(data, '$.content') IN ({_MATCHING_BODIES})
"""
_TEXT_CONDITION = f"""(
    json_extract(data, '$.subject') GLOB :text_glob
    OR json_extract(data, '$.text') GLOB :text_glob
    OR json_extract(data, '$.record.verdict.reason') GLOB :text_glob
    OR json_extract(data, '$.record.verdict.message') GLOB :text_glob
    OR json_extract(data, '$.content') IN ({_MATCHING_BODIES})
    OR json_extract(data, '$.record.interception_point') != 'pre_model_call'
        AND json_extract(data, '$.action') IN ({_MATCHING_REPLIES})
)"""
_STRUCTURAL_KINDS = ("turn", "message", "end")
"""The entries that are returned, unfiltered, for each turn with a matching step."""


@dataclass(frozen=True, slots=True)
class TraceFilter:
    """Matches the steps that satisfy every non-empty field."""

    point: str = ""
    verdict: str = ""
    tool: str = ""
    text: str = ""

    def __bool__(self) -> bool:
        return self != TraceFilter()

    def read_entries(
        self, journal_path: Path, conversation_id: str, before_seq: int | None, min_count: int
    ) -> list[Entry]:
        """Like `Journal.read_entries`, but only matching steps. It opens its own connection."""
        values = {name: replace_surrogates(value) for name, value in asdict(self).items()}
        values["text_glob"] = _build_case_insensitive_glob(values["text"])
        values["json_glob"] = _build_case_insensitive_glob(encode_json(values["text"])[1:-1])
        matches: list[tuple[int, str, str]] = []
        turn_rows: list[tuple[int, str, str]] = []
        with closing(Database(journal_path)) as database, database.begin_read() as db:
            rows = db.execute(
                "SELECT seq, kind, data FROM entries WHERE conversation = :conversation "
                "AND seq < coalesce(:before, 1e18) "
                f"AND (kind IN {_STRUCTURAL_KINDS} OR {self._sql_condition}) ORDER BY seq DESC",
                values | {"conversation": conversation_id, "before": before_seq},
            )
            with closing(rows):
                for row in rows:
                    turn_rows.append(row)
                    if row[1] == "turn":
                        matches += _keep_if_matched(turn_rows)
                        turn_rows = []
                        if len(matches) >= min_count:
                            break
        matches += _keep_if_matched(turn_rows)
        return [parse_entry(json.loads(text)) for _, _, text in reversed(matches)]

    @property
    def _sql_condition(self) -> str:
        conditions = (
            f"(kind IN ('step', 'note') OR kind = 'segment' AND {VERDICT_CONDITIONS['denied']})",
            self.point and "json_extract(data, '$.record.interception_point') = :point",
            self.verdict and VERDICT_CONDITIONS[self.verdict],
            self.tool and "json_extract(data, '$.subject') = :tool",
            self.text and _TEXT_CONDITION,
        )
        return " AND ".join(filter(None, conditions))


def _keep_if_matched(turn_rows: list[tuple[int, str, str]]) -> list[tuple[int, str, str]]:
    return turn_rows if any(kind not in _STRUCTURAL_KINDS for _, kind, _ in turn_rows) else []


def _build_case_insensitive_glob(text: str) -> str:
    """Return a GLOB pattern for strings that contain `text`. LIKE folds only ASCII case."""

    def build_character_class(character: str) -> str:
        cases = {
            case for case in (character, character.lower(), character.upper()) if len(case) == 1
        }
        return f"[{''.join(cases)}]" if len(cases) > 1 or character in "*?[" else character

    return f"*{''.join(map(build_character_class, text))}*"
