"""The `grants` table. Earlier releases stored duplicates, which are listed and revoked as one."""

import json
import sqlite3
from collections.abc import Iterable

from hookbench.engine.errors import UsageError
from hookbench.engine.hooks.approvals.grants import Grant
from hookbench.engine.utils.masking import Masker


def read_grants(db: sqlite3.Connection, conversation_id: str | None = None) -> list[Grant]:
    """Return the grants that apply to `conversation_id`, or all grants if it is `None`."""
    rows = db.execute(
        "SELECT data FROM grants WHERE ?1 IS NULL OR coalesce(conversation, ?1) = ?1",
        (conversation_id,),
    )
    return [Grant.model_validate_json(data) for (data,) in rows]


def write_grant(db: sqlite3.Connection, grant: Grant, masker: Masker) -> None:
    """Store `grant` in place of its duplicates."""
    data = json.dumps(masker.high_confidence.mask_value(grant.to_json()))
    masked = Grant.model_validate_json(data)
    _delete_rows(db, filter(masked.is_duplicate_of, read_grants(db, grant.conversation)))
    db.execute("INSERT INTO grants VALUES (?, ?, ?)", (grant.id, grant.conversation_scope, data))


def delete_grant(db: sqlite3.Connection, grant_id: str) -> None:
    """Delete a grant, and all others that allow the same calls wherever it applied."""
    grants = read_grants(db)
    if not (revoked := next((grant for grant in grants if grant.id == grant_id), None)):
        raise UsageError(f"There is no grant with the id {grant_id}.")
    covered = (
        grant
        for grant in grants
        if grant.scope_key == revoked.scope_key
        and (revoked.always or grant.conversation_scope == revoked.conversation)
    )
    _delete_rows(db, covered)


def drop_duplicate_grants(grants: Iterable[Grant]) -> list[Grant]:
    """Return one grant for each set that would be displayed alike."""
    return list(
        {
            (grant.scope_key, grant.conversation_scope, grant.trust_mcp_results): grant
            for grant in grants
        }.values()
    )


def _delete_rows(db: sqlite3.Connection, grants: Iterable[Grant]) -> None:
    db.executemany("DELETE FROM grants WHERE id = ?", [(grant.id,) for grant in grants])
