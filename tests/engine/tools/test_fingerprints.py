"""Grants are stored by fingerprint. The expected values come from the first release."""

from dataclasses import replace

from hookbench.engine.tools.pure import PURE_TOOLS
from hookbench.engine.tools.python import compute_file_digest, load_tools
from hookbench.engine.tools.shell import ShellToolset
from hookbench.engine.tools.toolsets import collect_tools
from hookbench.engine.tools.web import WebToolset
from hookbench.engine.tools.workspace import Workspace

BUILTIN_FINGERPRINTS = {
    "time.now": "4d81c3d63fbe9bb199676a68dd97f0fc",
    "math.add": "7386e8c65c272da72e2a3e6239d018cf",
    "files.list": "5e501a0cf30dbca91aaf40f6c9a29ee4",
    "files.search": "32cc326fddcb71ce060c7f0087856460",
    "files.read": "9dddd467c434290aa4cc9c4cbcca4efa",
    "files.write": "ee2f7d170a79744fb445fbf568a5f784",
    "files.edit": "377f472e3cbdf1d722ec9f5758f41343",
    "web.fetch": "322e91ed6829f55648d50cf0a6a42c25",
    "shell.run": "ceadeb9ea697d6c1654a886a203631c8",
}
TOOL_FILE = '''from hookbench.engine.tools.python import tool


@tool
def celsius(fahrenheit: float, digits: int = 1) -> float:
    """Convert a temperature to Celsius.

    Args:
        fahrenheit: The temperature.
        digits: Decimal places.
    """
    return round((fahrenheit - 32) / 1.8, digits)
'''


def test_builtin_fingerprints_match_first_release(workspace):
    shell = ShellToolset(workspace).build_tool(is_sandboxed=True)
    tools = collect_tools([PURE_TOOLS, Workspace(workspace), WebToolset(), shell])
    fingerprints = {
        tool.name: replace(tool, revision=tool.revision.replace(str(workspace), "ROOT")).fingerprint
        for tool in tools
    }
    assert {name: fingerprints[name] for name in BUILTIN_FINGERPRINTS} == BUILTIN_FINGERPRINTS


def test_tool_file_fingerprint_matches_first_release_despite_parsed_docstring(tmp_path):
    (path := tmp_path / "kitchen.py").write_bytes(TOOL_FILE.encode())
    [tool] = load_tools(path, compute_file_digest(path))
    assert tool.parameters["digits"]["description"] == "Decimal places."
    assert tool.fingerprint == "1754da9aff90d8916af8504e31787fbb"
    assert replace(tool, name="other.celsius").fingerprint != tool.fingerprint
