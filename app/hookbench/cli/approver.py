"""An `Approver` that prompts in the terminal."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace

from hookbench.cli.approval_text import format_approval, format_run, format_trial, quote_lines
from hookbench.cli.line_reader import LineReader
from hookbench.cli.output import print_stderr
from hookbench.engine.errors import ToolError
from hookbench.engine.hooks.approvals import Approval, Approved, Denied, Remember, readable
from hookbench.engine.hooks.approvals.advance_decisions import AdvanceDecisions, DecidedCall
from hookbench.engine.hooks.approvals.formatting import (
    escape_invisible_characters,
    format_grant_scope,
)
from hookbench.engine.utils.json_values import load_json

_KEY_ALIASES = {"yes": "y", "no": "n"}
_REPEAT_DELAY_SECONDS = 0.75
"""Input in this interval is discarded, since it was meant for the request that is repeated."""


class TerminalApprover:
    def __init__(self) -> None:
        self._reader = LineReader()
        self._advance_decisions = AdvanceDecisions()

    async def decide(self, approval: Approval) -> Approved | Denied:
        return await self._advance_decisions.resolve_request(approval, self._ask_user)

    async def _ask_user(self, approval: Approval) -> Approved | Denied:
        print_stderr(format_approval(approval))
        if approval.error_message:
            await asyncio.sleep(_REPEAT_DELAY_SECONDS)
        self._reader.discard_pending_input()
        options = set[str]()
        try:
            while not (decision := await self._read_decision(approval, options)):
                pass
        except EOFError:
            print_stderr("")
            return Denied()
        return _add_options(decision, options)

    async def _read_decision(
        self, approval: Approval, options: set[str]
    ) -> Approved | Denied | None:
        """Prompt once. Return `None` if the response is no decision. It may change `options`."""
        choices = {"y": "allow once", "n": "deny"}
        if approval.is_editable:
            choices["e"] = "edit, then allow"
        if approval.suggested_conditions and not self._advance_decisions.has_denial(approval):
            choices |= {"c": "remember for this chat", "a": "remember always"}
        actions = {}
        if approval.preview.run_trial and not options:
            actions["p"] = "preview its changes"
        if approval.load_queued:
            actions["q"] = "decide the queued calls"
        match key := await self._read_key(approval, options, choices, actions):
            case "y":
                return Approved()
            case "n":
                return await self._read_denial()
            case "e":
                return await self._read_edit(approval)
            case "c" | "a":
                return await self._read_grant(approval, always=key == "a")
            case "p":
                return await self._run_trial(approval)
            case "q":
                await self._decide_queued_calls(approval)
                print_stderr(format_approval(approval, options))
        return None

    async def _read_key(
        self,
        approval: Approval,
        options: set[str],
        choices: Mapping[str, str],
        actions: Mapping[str, str] = frozendict(),
    ) -> str:
        """Return a key of `choices` or `actions`, or "" after any other response.

        `actions` are printed above the question, whose text scripts wait for.
        """
        option_ids = {str(number): key for number, key in enumerate(approval.preview.options, 1)}
        for number, option_id in option_ids.items():
            label = escape_invisible_characters(approval.preview.options[option_id])
            print_stderr(f"  [{number}] {label}: {'ON' if option_id in options else 'off'}")
        view_action = {"v": "view the arguments"} if approval.diff else {}
        if menu := _format_menu({**actions, **view_action}):
            print_stderr(f"  {menu}")
        key = await self._read_response(f"{approval.title}  {_format_menu(choices)}: ")
        if key in option_ids:
            options ^= {option_ids[key]}
            print_stderr(format_run(approval, options))
        elif key in view_action:
            print_stderr(quote_lines(readable(approval.target)))
        return key if key in choices or key in actions else ""

    async def _read_response(self, prompt: str) -> str:
        response = (await self._reader.read_line(prompt)).lower()
        return _KEY_ALIASES.get(response, response)

    async def _read_denial(self) -> Denied:
        return Denied(await self._reader.read_line("A note for the model, if you like: "))

    async def _read_edit(self, approval: Approval) -> Approved | None:
        print_stderr(json.dumps(approval.target if approval.draft is None else approval.draft))
        try:
            edited = load_json(await self._reader.read_line("In its place, as JSON on one line: "))
        except ValueError as error:
            print_stderr(f"The edit is not JSON: {error}")
            return None
        if edited is None:  # `Approved(edited=None)` would allow the original target.
            print_stderr("The edit cannot be null.")
            return None
        return Approved(edited=edited)

    async def _read_grant(self, approval: Approval, always: bool) -> Approved | None:
        numbered = {
            str(number): conditions
            for number, conditions in enumerate(approval.suggested_conditions, 1)
        }
        for number, conditions in numbered.items():
            print_stderr(f"  [{number}] {format_grant_scope(approval.subject, conditions)}")
        selected = numbered.get(await self._reader.read_line("Remember which? "))
        if selected is None:
            return None
        label = escape_invisible_characters(approval.trust_option)
        is_trusted = bool(label) and await self._read_response(f"{label} [y/N]: ") == "y"
        return Approved(remember=Remember(always, selected, trust_mcp_results=is_trusted))

    async def _run_trial(self, approval: Approval) -> Approved | None:
        assert approval.preview.run_trial
        run = asyncio.ensure_future(approval.preview.run_trial())
        cancel = asyncio.create_task(self._reader.read_line("Running the preview. Enter cancels: "))
        try:
            await asyncio.wait([run, cancel], return_when=asyncio.FIRST_COMPLETED)
        finally:
            run.cancel()
            cancel.cancel()
            await asyncio.gather(run, cancel, return_exceptions=True)
        if not cancel.cancelled():
            cancel.result()  # Raises `EOFError` if the terminal was closed.
            print_stderr("The preview was cancelled.")
            return None
        try:
            trial = run.result()
        except ToolError as error:
            print_stderr(f"\nThe preview failed:\n{quote_lines(readable(str(error)))}")
            return None
        print_stderr(format_trial(trial))
        await asyncio.sleep(_REPEAT_DELAY_SECONDS)
        self._reader.discard_pending_input()
        if trial.refusal_reason:
            return None
        response = await self._read_response("Apply the preview?  [y] apply  [n] discard: ")
        return Approved(apply_trial=True) if response == "y" else None

    async def _decide_queued_calls(self, approval: Approval) -> None:
        assert approval.load_queued
        choices = {"y": "allow", "n": "deny", "l": "decide later"}
        decided_calls: list[DecidedCall] = []
        for queued in await approval.load_queued():
            print_stderr(format_approval(queued))
            if queued.error_message:
                continue
            self._reader.discard_pending_input()
            options = set[str]()
            while not (key := await self._read_key(queued, options, choices)):
                pass
            if key != "l":
                decision = Approved() if key == "y" else await self._read_denial()
                decided_calls.append((queued, _add_options(decision, options)))
        self._advance_decisions.set_decisions(decided_calls)


def _format_menu(choices: Mapping[str, str]) -> str:
    return "  ".join(f"[{key}] {label}" for key, label in choices.items())


def _add_options(decision: Approved | Denied, options: set[str]) -> Approved | Denied:
    return replace(decision, options=options) if isinstance(decision, Approved) else decision
