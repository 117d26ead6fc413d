import json

import pytest
from PySide6.QtCore import Qt

from hookbench.engine.hooks.policy import DEFAULT_POLICY_PATH, PRESET_DIRECTORY
from hookbench.ui.policy.condition_list import ConditionList
from hookbench.ui.policy.rule_dialog import RuleDialog
from tests.support.server import make_text_response, make_tool_call_response
from tests.support.window import find_visible_widgets, wait_until

SECTION_LIST = "Parts of the policy"


async def save_policy(user, home, is_relaxed=False):
    await user.click_widget("Save")
    if is_relaxed:
        await user.click_widget("Save anyway")
    await wait_until(lambda: not user.window.pages["policy"]._is_modified)
    return json.loads(home.policy.read_text())


async def test_rule_from_form_applies_to_next_turn(user, server, home, workspace):
    (workspace / "plan.md").write_text("hush")
    await user.click_widget("Policy")
    await user.click_widget("Add a rule")
    await user.type_text("Name", "no-plans")
    await user.select_option("Action", "Deny")
    await user.type_text("Tools", "files.*")
    await user.click_widget("Add a condition")
    await user.type_text("Argument", "path")
    await user.type_text("Value", "plan*")
    await user.click_widget("Done")
    assert (await save_policy(user, home))["bindings"][0]["config"]["rules"][0] == {
        "id": "no-plans",
        "action": "deny",
        "tool": ["files.*"],
        "args": {"path": {"glob": "plan*"}},
    }
    await user.click_widget("Chats")
    server.queue_responses(
        make_tool_call_response("files.read", path="./plan.md"), make_text_response("I may not.")
    )
    await user.run_turn("Read it")
    assert user.calls == [("files.read", "blocked")]


async def test_forms_write_standard_declaration(user, home):
    await user.click_widget("Policy")
    await user.click_item(SECTION_LIST, "General")
    await user.select_option("Composition", "parallel/unanimous")
    await user.select_option("When they disagree", "Ask")
    await user.click_item(SECTION_LIST, "Budget")
    await user.type_text("Tokens", "5000")
    await user.click_item(SECTION_LIST, "Labels")
    await user.type_text("Trusted MCP servers", "git, time")
    await user.click_widget("Run this binding earlier")
    await user.click_menu_item("Add a binding", "Redaction")
    await user.toggle_checkbox("input")
    saved = await save_policy(user, home, is_relaxed=True)
    assert saved["configuration"]["composition"] == {
        "profile": "parallel/unanimous",
        "on_disagreement": "approval",
    }
    bindings = {binding["id"]: binding for binding in saved["bindings"]}
    assert list(bindings) == ["rules", "budget", "labels", "redact", "redact-2"]
    assert bindings["budget"]["config"]["tokens"] == 5000
    assert bindings["labels"]["config"] == {"trusted_servers": ["git", "time"]}
    assert bindings["redact-2"]["at"] == ["input", "post_tool_call"]


@pytest.mark.parametrize(
    "preset", sorted(PRESET_DIRECTORY.glob("*.json")), ids=lambda path: path.stem
)
async def test_opening_sections_does_not_modify_preset(user, preset):
    await user.click_widget("Policy")
    await user.wait_for_widget("Rules")
    await user.click_menu_item("Presets", preset.stem.replace("-", " ").capitalize() + ":")
    page = user.window.pages["policy"]
    for index in range(page.sections.count()):
        page.sections.setCurrentRow(index)
    assert page.json_editor.text == preset.read_text()


@pytest.mark.parametrize(
    "binding",
    [
        {"kind": "hookbench.rules", "config": None, "at": 3},
        {"kind": "hookbench.rules", "config": {"rules": [7, {"id": []}], "unmatched": {}}},
        {"kind": "hookbench.redact", "config": [], "at": "input"},
        {"kind": ["other"]},
    ],
)
async def test_malformed_policy_opens_with_error(user, home, binding):
    document = json.loads(DEFAULT_POLICY_PATH.read_text()) | {"bindings": [{"id": "x", **binding}]}
    home.policy.write_text(json.dumps(document | {"configuration": {"composition": []}}))
    await user.click_widget("Policy")
    page = user.window.pages["policy"]
    await wait_until(lambda: "Nothing runs" in page.banner.text)
    for index in range(page.sections.count()):
        page.sections.setCurrentRow(index)
    assert page.json_editor.text == home.policy.read_text()


async def test_invalid_policy_is_not_saved_and_error_has_json_pointer(user, home):
    await user.click_widget("Policy")
    await user.click_item(SECTION_LIST, "Budget")
    await user.type_text("Model calls", "many")
    await user.click_widget("Save")
    page = user.window.pages["policy"]
    await wait_until(lambda: page.banner.text)
    assert "/bindings/1/config/steps" in page.banner.text
    assert not home.policy.exists()


async def test_fix_button_adds_missing_resolver(user, home):
    minimal_document = {"declaration": "agent-hooks-declaration/1.0"}
    home.policy.write_text(
        json.dumps(minimal_document | {"bindings": [{"id": "r", "kind": "hookbench.rules"}]})
    )
    await user.click_widget("Policy")
    await user.click_widget("Fix")
    configuration = (await save_policy(user, home))["configuration"]
    assert configuration["approval"] == {"resolver": "hookbench"}
    assert configuration["timeouts"] == {"approval_resolver_ms": None}


async def test_evaluate_only_offers_write_tools_after_unlock(user, server, home):
    await user.click_widget("Policy")
    await user.wait_for_widget("Rules")
    await user.click_menu_item("Presets", "Evaluate only")
    await save_policy(user, home, is_relaxed=True)
    await user.click_widget("Chats")
    await user.wait_for_widget("Evaluate only")
    server.queue_responses(
        make_text_response("Hi."),
        make_tool_call_response("files.write", path="a", content="b"),
        make_text_response("Done."),
    )
    await user.run_turn("Hi")
    assert "files-write" not in json.dumps(server.requests[0])
    await user.click_widget("Unlock…")
    await user.click_widget("Unlock")
    await user.run_turn("Write")
    assert ("pre_tool_call", "would ask") in user.get_trace_steps()
    assert user.calls == [("files.write", "ok")]


async def open_rule_dialog(user, tools):
    await user.click_widget("Policy")
    page = user.window.pages["policy"]
    await wait_until(lambda: page._tools)
    await user.click_widget("Add a rule")
    await user.type_text("Name", "mine")
    await user.type_text("Tools", tools)
    user.find_widget("Tools").completer().popup().hide()
    return find_visible_widgets(RuleDialog)[0]


async def add_condition(user, name, operator, value):
    await user.click_widget("Add a condition")
    row = find_visible_widgets(ConditionList)[0]._rows[-1]
    user.qtbot.keyClicks(row.name_edit, name)
    row.completer.popup().hide()
    row.operator_box.setCurrentIndex(row.operator_box.findData(operator))
    user.qtbot.keyClicks(row.value_edit, value)
    return row


async def test_rule_form_saves_several_conditions_on_one_argument(user, home):
    await open_rule_dialog(user, "files.write")
    await user.select_option("Action", "Allow")
    await add_condition(user, "path", "under", "docs")
    row = await add_condition(user, "path", "glob", "*.md")
    user.qtbot.keyClick(row.value_edit, Qt.Key.Key_Return)
    await user.click_widget("Edit…")
    await user.click_widget("Done")
    rule = (await save_policy(user, home, is_relaxed=True))["bindings"][0]["config"]["rules"][0]
    assert rule["args"] == {"path": [{"under": "docs"}, {"glob": "*.md"}]}


async def test_rule_form_completes_names_and_flags_unknown_ones(user):
    dialog = await open_rule_dialog(user, "web.fetch, files.re")
    completer = user.find_widget("Tools").completer()
    assert completer.currentCompletion() == "web.fetch, files.read"
    await user.click_widget("Done")
    assert "Did you mean files.read?" in dialog._error_banner.text
    user.find_widget("Tools").setText("files.read")  # As a completion does.
    row = await add_condition(user, "file", "glob", "*.py")
    assert row.completer.model().stringList() == ["first_line", "last_line", "path"]
    await user.click_widget("Done")
    assert "files.read has no argument “file”" in dialog._error_banner.text
    await user.click_widget("Done")
    assert not find_visible_widgets(RuleDialog)


async def test_rule_form_refuses_partial_condition(user):
    dialog = await open_rule_dialog(user, "files.read")
    await add_condition(user, "path", "glob", "")
    await user.click_widget("Done")
    assert "needs an argument and a value" in dialog._error_banner.text
    await user.click_widget("Remove the condition")
    await user.click_widget("Done")
    assert not find_visible_widgets(RuleDialog)


async def test_removing_rules_binding_needs_confirmation_and_fix_restores_approvals(user, home):
    await user.click_widget("Policy")
    await user.wait_for_widget("Rules")
    await user.click_widget("Remove this binding")
    await user.click_widget("Remove")
    await user.click_widget("Save")
    await user.click_widget("Cancel")
    assert not home.policy.exists()
    await save_policy(user, home, is_relaxed=True)
    page = user.window.pages["policy"]
    await wait_until(lambda: "Nothing checks tool calls" in page.banner.text)
    await user.click_widget("Fix")
    binding = (await save_policy(user, home))["bindings"][-1]
    assert binding["kind"] == "hookbench.rules"
    assert "pre_tool_call" in binding["at"]


async def test_turning_sandbox_off_needs_confirmation(user, home):
    await user.click_widget("Policy")
    await user.click_item(SECTION_LIST, "General")
    await user.toggle_checkbox("Run commands in a sandbox")
    saved = await save_policy(user, home, is_relaxed=True)
    assert saved["extensions"]["hookbench"]["sandbox"] == {"enabled": False}
