import shutil

import pytest

from tests.support.sandbox import create_repository, require_sandbox, user_home  # noqa: F401
from tests.support.server import make_text_response, make_tool_call_response


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.usefixtures("user_home")
def test_deny_rule_applies_to_a_sandboxed_command(
    hookbench, model_options, server, workspace, write_policy
):
    require_sandbox()
    create_repository(workspace, {"private/a": "madeup payroll\n", "notes.txt": "public\n"})
    rule = {"id": "private", "tool": "files.read", "args": {"path": {"glob": "private/**"}}}
    policy = write_policy(rule | {"action": "deny"})
    policy.write_text(policy.read_text().replace('"ask"', '"allow"'))
    command = "cat private/a notes.txt; git show HEAD:private/a; git archive HEAD | tar -xO"
    server.queue_responses(
        make_tool_call_response("shell.run", command=command), make_text_response("Done")
    )
    options = ("--enable", "shell.run", "--workspace", workspace, "--policy", policy)
    assert hookbench("ask", "Go", *options, *model_options).returncode == 0
    output = server.requests[-1]["messages"][-1]["content"]
    assert ("public" in output, "[withheld" in output, "payroll" in output) == (True, True, False)
