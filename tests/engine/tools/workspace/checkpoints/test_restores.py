import os
import random

import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.tools.workspace.checkpoints.collection import collect_if_idle
from hookbench.engine.tools.workspace.checkpoints.formatting import format_restore_notice
from hookbench.engine.tools.workspace.checkpoints.store import open_store
from tests.support.checkpoints import get_skip_reasons, read_tree, run_shell

INITIAL_TREE = """
mkdir -p src/deep empty private; chmod 700 private
echo a > a; echo b > b; chmod 640 b; echo x > src/x; echo y > src/deep/y; echo KEY=1 > .env
printf '\\0\\1' > binary; : > zero; ln -s a link; ln -s missing dangling; ln -s src directory_link
echo linked > first; ln first src/second; mkfifo pipe
"""
SCRIPTS = [
    "echo new > created",
    "echo more >> a",
    "rm .env",
    "mv a renamed",
    "mv a t; mv b a; mv t b",
    "mv src lib",
    "rm -r src",
    "rm -r ./* .env",
    "chmod 755 a",
    "chmod -R go-rwx .",
    "rmdir empty private",
    "mkdir -p new/empty",
    "ln -sfn b link",
    "rm link; echo text > link",
    "rm a; ln -s b a",
    "rm a; mkdir a; echo inner > a/inner",
    "rm -r src; echo text > src",
    "mv src real; ln -s real src",
    "echo more >> first",
    "chmod 600 first",
    "rm first",
    "rm first src/second",
    "cp first copy; mv copy first",
    "ln a a2",
    "ln -f a b",
    "cp a b; ln -f a b",
    "rm pipe; mkfifo other",
    "echo z > \"$(printf 'odd\\377\\n name')\"; echo z > ./-rf",
    "cp -p a old; echo A > a; touch -r old a; rm old",
]


@pytest.fixture
def initial_tree(workspace):
    run_shell(workspace, INITIAL_TREE)
    return read_tree(workspace)


@pytest.mark.parametrize("script", SCRIPTS)
async def test_undo_and_redo_restore_the_tree(conversation, workspace, initial_tree, script):
    await conversation.run_turn(script)
    changed_tree = read_tree(workspace)
    for _ in range(2):
        result = await conversation.history.undo()
        assert (read_tree(workspace), result.skipped) == (initial_tree, [])
        assert result.restored == list(await conversation.list_changes())
        assert not (await conversation.history.redo()).skipped
        assert read_tree(workspace) == changed_tree


@pytest.mark.parametrize("seed", [*range(25), 32, 61, 69, 72, 85, 87, 91, 129])
async def test_random_turns_are_undone(conversation, workspace, initial_tree, seed):
    generator, trees = random.Random(seed), [initial_tree]
    for _ in range(3):
        scripts = generator.choices(SCRIPTS, k=3)
        await conversation.run_turn(*(f"({script}) 2>/dev/null || true" for script in scripts))
        trees.append(read_tree(workspace))
    for turn in generator.choice([(3, 2, 1), (2, 1), (1,)]):
        assert not (await conversation.history.undo(turn)).skipped
        assert read_tree(workspace) == trees[turn - 1]
    assert not (await conversation.history.redo(1)).skipped
    assert read_tree(workspace) == trees[-1]


async def test_files_changed_since_are_skipped(conversation, workspace, initial_tree):
    await conversation.run_turn("echo 1 >> a; echo 1 >> b; rm zero; mkdir d; touch d/e d/f")
    run_shell(workspace, "echo user >> a; echo user > zero; echo user > d/e")
    result = await conversation.history.undo()
    assert result.restored == ["b", "d/f"]
    assert get_skip_reasons(result) == dict.fromkeys(
        ["a", "d/e", "zero"], "changed since its recorded version"
    )
    assert (workspace / "a").read_text() == "a\n1\nuser\n"


@pytest.mark.parametrize("last_script", ["echo 2 >> c", "rm c"])
async def test_edit_between_two_changes_is_skipped(conversation, workspace, last_script):
    async with conversation.open_turn():
        await conversation.run_command("echo 1 > c")
        run_shell(workspace, "echo user >> c")
        await conversation.run_command(last_script)
    expected = read_tree(workspace)
    assert "between" in get_skip_reasons(await conversation.history.undo())["c"]
    assert read_tree(workspace) == expected


async def test_undo_of_one_file(conversation, workspace, initial_tree):
    await conversation.run_turn("rm -r src/deep src/x; echo 1 >> first; echo 1 >> a")
    await conversation.run_turn("echo 1 >> b")
    history = conversation.history
    assert (await history.undo(paths=["src/deep/y"])).restored == ["src/deep/y"]
    assert (await history.undo(paths=[f"{workspace}/first"])).restored == ["first", "src/second"]
    assert (await history.undo(paths=["./a", "b"])).restored == ["a", "b"]
    assert (await history.redo(paths=["a"])).restored == ["a"]
    assert [(t.file_count, t.undone_count) for t in (await history.summarize()).turns] == [
        (5, 3),
        (1, 1),
    ]
    with pytest.raises(UsageError, match="'typo'"):
        await history.undo(paths=["typo"])
    await history.undo(1)
    assert read_tree(workspace) == initial_tree


async def test_repeated_undo_keeps_earlier_turns(conversation, workspace):
    await conversation.run_turn("touch a")
    await conversation.run_turn("touch b")
    assert (await conversation.history.undo()).restored == ["b"]
    assert not (await conversation.history.undo()).message_id
    with pytest.raises(UsageError, match="between 1 and 2, got 3"):
        await conversation.history.undo(3)


async def test_undo_is_refused_during_a_turn(conversation):
    async with conversation.open_turn():
        await conversation.run_command("touch a")
        with pytest.raises(UsageError, match="in the middle of"):
            await conversation.history.undo()


async def test_restore_does_not_follow_links(conversation, workspace, initial_tree, tmp_path):
    run_shell(tmp_path, "mkdir outside; ln workspace/a outside/a; echo 1 > outside/x")
    await conversation.run_turn("echo 1 >> a; rm src/deep/y; echo 1 > src/x")
    run_shell(workspace, "rm -r src; mkdir ../outside/deep; ln -s ../outside src")
    expected = read_tree(tmp_path / "outside")
    result = await conversation.history.undo()
    assert not result.restored
    assert "hard link" in get_skip_reasons(result)["a"]
    assert read_tree(tmp_path / "outside") == expected


async def test_git_directories_are_not_touched(conversation, workspace):
    await conversation.run_turn("mkdir -p .git clone/.git; touch .git/a clone/.git/b clone/c")
    assert (await conversation.history.undo()).restored == ["clone/c"]
    assert (workspace / ".git/a").exists() and (workspace / "clone/.git/b").exists()


async def test_owner_and_extended_attributes_are_restored(conversation, workspace):
    (path := workspace / "a").write_text("a")
    try:
        os.setxattr(path, "user.origin", b"\xff")
        os.chown(path, 1234, 1234)
    except OSError as error:
        pytest.skip(f"needs root and extended attributes: {error}")
    await conversation.run_turn("rm a")
    await conversation.history.undo()
    assert (path.stat().st_uid, os.getxattr(path, "user.origin")) == (1234, b"\xff")


async def test_corrupt_content_is_not_restored(conversation, workspace, initial_tree, home):
    await conversation.run_turn("echo 1 >> a; echo 1 >> b")
    with open_store(home.checkpoints) as store:
        store.db.execute("UPDATE contents SET data = x'00' WHERE data = ?", (b"a\n",))
    result = await conversation.history.undo()
    assert result.restored == ["b"] and "corrupt" in get_skip_reasons(result)["a"]
    assert (workspace / "a").read_text() == "a\n1\n"


@pytest.mark.parametrize("user_script", ["echo user >> a; echo user > new", "rm a new"])
async def test_forced_undo_can_be_redone(conversation, workspace, initial_tree, home, user_script):
    async with conversation.open_turn():
        await conversation.run_command("echo 1 | tee -a a b new")
        run_shell(workspace, "echo user >> b")
        await conversation.run_command("echo 2 >> b")
    run_shell(workspace, user_script)
    edited_tree = read_tree(workspace)
    skipped = (await conversation.history.undo()).skipped
    assert [file.path for file in skipped if file.can_force] == ["a", "b", "new"]
    assert (await conversation.history.undo(force=True)).removed == ["new"]
    assert read_tree(workspace) == initial_tree
    collect_if_idle(home.checkpoints)
    assert not (await conversation.history.redo()).skipped
    assert read_tree(workspace) == edited_tree
    assert not (await conversation.history.undo()).restored


async def test_redo_of_several_turns_keeps_what_a_forced_undo_replaced(conversation, workspace):
    await conversation.run_turn("echo 1 > a")
    await conversation.run_turn("echo 2 > a")
    await conversation.history.undo()
    run_shell(workspace, "echo user > a")
    await conversation.history.undo(1, force=True)
    await conversation.history.redo(1)
    assert (workspace / "a").read_text() == "user\n"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git status; touch b", []),
        ("git -c user.name=a -c user.email=a@example.com commit -qm a", [".git"]),
        ("rm -rf .git/objects", [".git"]),
        ("rm -rf nested", ["nested/.git"]),
    ],
)
async def test_undo_reports_changed_repositories(conversation, workspace, script, expected):
    run_shell(workspace, "git init -q; touch a; git add a; git init -q nested")
    await conversation.run_turn(script)
    result = await conversation.history.undo()
    assert result.repositories == expected
    assert ("was not restored" in format_restore_notice(result)) == bool(expected)
