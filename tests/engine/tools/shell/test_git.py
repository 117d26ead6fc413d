import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookbench.engine.tools.shell import ShellToolset
from hookbench.engine.tools.workspace.sandbox.git_config import GitReader, format_config
from hookbench.engine.tools.workspace.sandbox.hidden_history import LineMatcher
from tests.support.sandbox import GlobReadFilter, Shell, create_repository, run_git, write_files

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
SECRET = "madeup-secret-value\n"
COMMIT = "echo more >> a.txt && git add -A && git commit -qam Change"


@pytest.fixture
def repository(workspace, user_home):
    create_repository(workspace, {"a.txt": "a\n"})
    return workspace


async def test_commit_has_user_identity_but_no_credentials(shell, repository, user_home):
    write_files(
        user_home,
        {
            ".gitconfig": "[include]\npath = ~/identity\n[commit]\ngpgsign = true\n",
            "identity": "[user]\nname = Grace\nemail = g@example.com\n[github]\ntoken = madeup\n",
        },
    )
    run_git(repository, "remote", "add", "origin", "https://ada:madeup@example.com/a.git")
    output = await shell.check_output(f"{COMMIT} && git gc -q && cat .git/config ~/.gitconfig")
    assert "madeup" not in output
    assert "https://example.com/a.git" in output
    assert run_git(repository, "log", "-1", "--format=%an %s") == "Grace Change\n"
    assert "madeup" in (repository / ".git/config").read_text()


@pytest.mark.parametrize("tree", [".", "vendor/nested"])
@pytest.mark.parametrize(
    "command",
    [
        "echo x > .git/hooks/pre-commit",
        "git config core.pager x",
        "echo x >> .git/config",
        "mv .git/hooks .git/old",
        "mv .git old",
        "mv $PWD $PWD.old",
    ],
)
async def test_hooks_and_config_cannot_change(shell, repository, tree, command):
    create_repository(repository / "vendor/nested", {"b": ""})
    assert "[Sandbox: only" in await shell.check_failure(f"cd {tree} && {command}")


async def test_missing_hooks_and_config_cannot_be_created(shell, repository):
    shutil.rmtree(repository / ".git/hooks")
    (repository / ".git/config").unlink()
    before = set(repository.glob(".git/*"))
    await shell.check_failure("mkdir -p .git/hooks && echo x > .git/hooks/pre-commit")
    await shell.check_failure("echo x > .git/config")
    assert set(repository.glob(".git/*")) == before
    await shell.check_output("echo ../other > .git/commondir")
    assert not (repository / ".git/commondir").exists()


async def test_configured_and_linked_hooks_cannot_change(shell, repository):
    write_files(repository, {"hooks/pre-push": "", "scripts/check": "", "shared.conf": ""})
    run_git(repository, "config", "core.hooksPath", "hooks")
    run_git(repository, "config", "include.path", "../shared.conf")
    (repository / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    for name in ("hooks/pre-commit", "scripts/check", "shared.conf"):
        await shell.check_failure(f"echo x > {name}")


async def test_new_repository_works_but_gets_no_hooks_or_programs(shell, workspace):
    assert await shell.check_output(f"git init -q -b main && {COMMIT}") == "[No output.]"
    output = await shell.check_output(
        "git init -q -b main new && cd new && git config core.fsmonitor program"
        " && git config user.name Grace && echo x > .git/hooks/pre-commit && chmod 311 ."
    )
    assert "new/.git/hooks.1.blocked" in output
    assert not (workspace / "new/.git/hooks/pre-commit").exists()
    config = run_git(workspace / "new", "config", "--local", "--list")
    assert ("user.name=Grace" in config, "fsmonitor" in config) == (True, False)


async def test_submodule_is_protected(shell, repository, tmp_path):
    create_repository(tmp_path / "library", {"a.txt": ""})
    run_git(repository, "submodule", "add", str(tmp_path / "library"), "library")
    for name in ("library/.git", ".git/modules/library/config", ".git/modules/library/hooks/x"):
        await shell.check_failure(f"echo x >> {name}")
    await shell.check_output(f"cd library && {COMMIT}")
    await Shell(ShellToolset(repository / "library")).check_output(COMMIT)


async def test_linked_worktree_can_commit(shell, repository, tmp_path):
    run_git(repository, "worktree", "add", str(tmp_path / "linked"))
    write_files(tmp_path / "linked", {".env": SECRET})
    shell = Shell(ShellToolset(tmp_path / "linked"))
    await shell.check_output(COMMIT)
    assert run_git(repository, "ls-tree", "--name-only", "linked") == "a.txt\n"
    common = repository / ".git"
    for path in (
        ".git",
        common / "config",
        common / "hooks/x",
        common / "worktrees/linked/commondir",
    ):
        await shell.check_failure(f"echo x >> {path}")
    assert str(common) in (await shell.preview_command("true")).details["Sandbox"]


async def test_new_git_file_does_not_expose_another_repository(shell, tmp_path):
    create_repository(tmp_path / "other", {"a.txt": ""})
    await shell.check_output(f"echo gitdir: {tmp_path}/other/.git > .git")
    await shell.check_failure("git log")


async def test_enclosing_repository_is_read_only(shell, repository):
    write_files(repository, {"package/b.txt": "", ".env": SECRET})
    shell = Shell(ShellToolset(repository / "package"))
    output = await shell.check_output("git status --porcelain; cat ../.env")
    assert (output.startswith("?? package/\n"), SECRET in output) == (True, False)
    assert "outside the sandbox" in await shell.check_failure("git add -A")


@pytest.mark.parametrize("denied_count", [1, 25])
async def test_hidden_files_are_not_committed_as_changed(shell, workspace, denied_count):
    tracked = [".env", "odd [n]ame */é.key", *(f"private/{index}" for index in range(denied_count))]
    create_repository(workspace, dict.fromkeys(tracked, SECRET) | {"a.txt": "a\n"})
    write_files(workspace, {".env.local": SECRET})
    shutil.rmtree(workspace / ".git/info")
    shell.read_filter = GlobReadFilter("private/**")
    assert await shell.check_output("git status --porcelain") == "[No output.]"
    output = await shell.check_output(
        "echo b > a.txt && git stash -q && git stash pop -q && git log -p && git grep . HEAD"
    )
    assert SECRET not in output
    write_files(workspace, {".env": "edited by the user\n"})
    await shell.check_output(COMMIT)
    assert run_git(workspace, "show", "--name-only", "--format=") == "a.txt\n"
    assert run_git(workspace, "status", "--porcelain") == " M .env\n?? .env.local\n"
    assert not (workspace / ".git/info").exists()
    assert "from git" in (await shell.preview_command("true")).warnings[0]


async def test_denied_git_directory_reveals_no_history(shell, workspace):
    create_repository(workspace, {".env": SECRET})
    shell.read_filter = GlobReadFilter(".git/**")
    assert SECRET not in await shell.check_failure("git show HEAD:.env")


CONFIG_TEXT = st.text('ab "\\#;=[].\té', max_size=8)


@settings(max_examples=25)
@given(st.lists(st.tuples(CONFIG_TEXT, CONFIG_TEXT | st.just("a\nb")), min_size=1, max_size=4))
def test_formatted_config_round_trips(tmp_path_factory, pairs):
    entries = [(f"section.{subsection}.name", value) for subsection, value in pairs]
    (file := tmp_path_factory.mktemp("git") / "config").write_bytes(format_config(entries))
    assert GitReader(None).read_config(file) == entries


@pytest.mark.parametrize(
    "command",
    [
        "git show HEAD:private/a | rev",
        "git -C private -c a.b=c --no-pager cat-file -p HEAD~:./a | rev",
        "git cat-file blob $(git rev-parse :private/a) | rev",
        "git archive HEAD~ | tar -xO",
        "git log -p --text",
        "git cat-file --batch --batch-all-objects",
    ],
)
async def test_stored_versions_of_a_denied_file_are_withheld(shell, workspace, command):
    create_repository(workspace, {"private/a": "first madeup\nshared line\n", "b": "shared line\n"})
    shell.read_filter = GlobReadFilter("private/**")
    assert await shell.check_output("git show HEAD:b") == "shared line\n"
    write_files(workspace, {"private/a": "second madeup\n"})
    run_git(workspace, "commit", "-qam", "Second")
    output = await shell.check_output(command)
    assert ("madeup" in output, "puedam" in output, "withh" in output) == (False, False, True)


@settings(max_examples=100)
@given(st.sets(st.text("ab", min_size=8, max_size=10), max_size=20), st.text("ab", max_size=60))
def test_line_matcher_finds_every_occurrence(lines, suffix):
    text = "".join(sorted(lines)[:2]) + suffix
    expected = {
        (start, line)
        for line in lines
        for start in range(len(text))
        if text.startswith(line, start)
    }
    assert set(LineMatcher(lines).iter_matches(text)) == expected
