from dataclasses import replace

import pytest

from hookbench.engine.hooks.approvals import Approval, Approved, Denied, DenyReason
from hookbench.engine.hooks.approvals.advance_decisions import AdvanceDecisions
from hookbench.engine.tools.environment import ToolPreview

DIFF = "--- a\n+++ a\n@@ -5,2 +5,2 @@\n context\n-old\n+new"
PREVIEW = ToolPreview(DIFF, "version 1")
DISPLAYED = Approval(
    "pre_tool_call",
    "files.edit",
    [DenyReason("rule:ask", "")],
    {"path": "a"},
    preview=PREVIEW,
    suggested_conditions=[{}],
    action_id="call_1",
    reply_id="reply_1",
)


async def resolve_requests(displayed, decision, *requests):
    """Return the requests that reach the user."""
    decisions, asked = AdvanceDecisions(), []

    async def ask_user(approval):
        asked.append(approval)
        return Denied()

    decisions.set_decisions([(displayed, decision)])
    for request in requests:
        await decisions.resolve_request(request, ask_user)
    return asked


async def test_decision_survives_shifted_line_numbers_and_answers_once():
    shifted = replace(DISPLAYED, preview=ToolPreview(DIFF.replace("5,2", "9,2"), "version 2"))
    assert await resolve_requests(DISPLAYED, Approved(), shifted, DISPLAYED) == [DISPLAYED]


@pytest.mark.parametrize(
    "changes",
    [
        {"reply_id": "reply_2"},
        {"action_id": "call_2"},
        {"point": "post_tool_call"},
        {"subject": "files.write"},
        {"target": {"path": "b"}},
        {"deny_reasons": [DenyReason("rule:other", "")]},
        {"warning": "Untrusted content."},
        {"error_message": "The file changed."},
        {"preview": replace(PREVIEW, diff=DIFF.replace("context", "other"))},
        {"preview": replace(PREVIEW, diff=DIFF.replace("+++ a", "+++ b"))},
        {"preview": replace(PREVIEW, details={"Sandbox": "None"})},
        {"preview": replace(PREVIEW, warnings=["No checkpoint."])},
    ],
)
async def test_any_other_difference_asks_again(changes):
    assert await resolve_requests(DISPLAYED, Approved(), replace(DISPLAYED, **changes))


async def test_diff_without_hunks_needs_the_same_precondition():
    displayed, requested = (
        replace(DISPLAYED, preview=ToolPreview("Binary", state)) for state in "12"
    )
    [asked] = await resolve_requests(displayed, Approved(), requested)
    assert "changed after you decided" in asked.error_message


async def test_no_grant_is_offered_while_a_later_call_is_denied():
    [asked] = await resolve_requests(DISPLAYED, Denied(), replace(DISPLAYED, action_id="call_0"))
    assert not asked.suggested_conditions
