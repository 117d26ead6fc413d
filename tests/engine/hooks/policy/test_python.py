import json
import threading

import pytest
from agent_hooks import ALLOW

from hookbench.engine.errors import PolicyError
from hookbench.engine.hooks.approvals import Approved
from hookbench.engine.hooks.policy import Policy
from tests.support.builders import (
    make_binding,
    make_document,
    make_policy,
    make_rules,
    make_tool,
    run_turn,
)
from tests.support.scripted import ScriptedApprover, make_call

INTERCEPTOR_SOURCE = """
from agent_hooks import Verdict

def plain(context):
    return {"decision": "deny", "reason": "plain"}

async def awaited(context):
    return Verdict.deny(reason="awaited")

class Configurable:
    def __init__(self, reason="default"):
        self.reason = reason

    def intercept(self, context):
        return Verdict.deny(reason=self.reason)

def factory(reason):
    return Configurable(reason)

def raises(context):
    raise KeyError(context["target"])

def exits(context):
    raise SystemExit(1)

def returns_none(context):
    pass

number = 5
"""


@pytest.fixture
def interceptor_file(tmp_path):
    (file := tmp_path / "interceptors.py").write_text(INTERCEPTOR_SOURCE)
    return file


def make_python_binding(path, **config):
    return make_binding("python", ["pre_tool_call"], path=path, **config)


@pytest.mark.parametrize(
    ("name", "args", "reason"),
    [
        ("plain", None, "plain"),
        ("awaited", None, "awaited"),
        ("Configurable", None, "default"),
        ("factory", {"reason": "given"}, "given"),
        ("raises", None, "host_error:interceptor_failed"),
        ("exits", None, "host_error:interceptor_failed"),
        ("returns_none", None, "host_error:verdict_invalid"),
    ],
)
async def test_file_interceptor_returns_verdict_or_fails_closed(
    interceptor_file, name, args, reason
):
    policy = make_policy(make_rules(), make_python_binding(f"{interceptor_file}:{name}", args=args))
    turn = await run_turn(make_call("demo.act"), tools=[make_tool()], policy=policy)
    assert (turn.executed_args, turn.get_verdict("pre_tool_call")["reason"]) == ([], reason)
    assert policy.get_protected_paths() == [interceptor_file]


async def test_interceptor_loads_by_import_path(interceptor_file, monkeypatch):
    module = interceptor_file.rename(interceptor_file.with_name("interceptors_by_import.py"))
    monkeypatch.syspath_prepend(module.parent)
    policy = make_policy(make_rules(), make_python_binding("interceptors_by_import:plain"))
    assert (await run_turn(make_call("demo.act"), tools=[make_tool()], policy=policy)).statuses == [
        "blocked"
    ]
    assert policy.get_protected_paths() == [module]


@pytest.mark.parametrize(
    ("path", "expected_error"),
    [
        ("{interceptor_file}:missing", "AttributeError"),
        ("{interceptor_file}:number", "is not callable"),
        ("interceptors.py:plain", "must be absolute"),
        ("no_such_module:plain", "ModuleNotFoundError"),
        ("{interceptor_file}", "config/path"),
    ],
)
def test_unloadable_interceptor_raises_policy_error(interceptor_file, path, expected_error):
    with pytest.raises(PolicyError, match=f"/bindings/1.*{expected_error}"):
        make_policy(
            make_rules(), make_python_binding(path.format(interceptor_file=interceptor_file))
        )


async def test_blocking_interceptor_times_out():
    release = threading.Event()
    timeout_document = make_document()
    timeout_document["configuration"]["timeouts"]["interceptor_ms"] = 10
    policy = Policy(timeout_document).with_interceptor(
        "slow", lambda _: release.wait() and ALLOW, ["input"]
    )
    try:
        assert "host_error:interceptor_timeout" in (await run_turn(policy=policy)).result.problem
    finally:
        release.set()


REGO = """
package payments

import rego.v1

amount := input.policy_target.value.amount

verdict := {"decision": "deny", "reason": "too_much"} if {
    amount > 1000
} else := {"decision": "escalate", "reason": "second_look"} if {
    amount > 100
} else := {"decision": "transform", "transform": {"path": "$target.amount", "value": 1}} if {
    amount < 1
} else := {"decision": "allow"}
"""


async def test_agent_control_spec_enforces_rego_policy(tmp_path):
    pytest.importorskip("agent_control_spec", reason="install packaging/no-deps.txt with --no-deps")
    manifest = {
        "agent_control_specification_version": "0.4.0-alpha.1",
        "policies": {
            "pay": {"type": "rego", "bundle": "./pay.rego", "query": "data.payments.verdict"}
        },
        "intervention_points": {
            "pre_tool_call": {"policy_target": "$.tool_call.args", "policy": {"id": "pay"}}
        },
    }
    (tmp_path / "pay.rego").write_text(REGO)
    (path := tmp_path / "manifest.yaml").write_text(json.dumps(manifest))
    runtime = make_python_binding(
        "agent_control_spec:AcsInterceptor", args={"manifest_path": str(path)}
    )
    turn = await run_turn(
        [make_call("demo.act", amount=amount) for amount in (50, 5000, 500, 0)],
        tools=[make_tool()],
        policy=make_policy(make_rules(), runtime),
        approver=(approver := ScriptedApprover(Approved())),
    )
    assert turn.executed_args == [{"amount": 50}, {"amount": 500}, {"amount": 1}]
    assert "too_much" in turn.tool_results[1]
    assert [approval.deny_reasons[0].reason for approval in approver.approvals] == ["second_look"]
