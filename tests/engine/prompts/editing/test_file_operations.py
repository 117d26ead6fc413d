import stat

import pytest

from hookbench.engine.errors import UsageError
from hookbench.engine.prompts import case_paths
from hookbench.engine.prompts.editing.buffers import FunctionBuffer, save_function
from hookbench.engine.prompts.editing.file_operations import (
    copy_function,
    create_function,
    ensure_user_copy,
    rename_draft,
    rename_function,
)
from hookbench.engine.prompts.editing.scaffolds import SCAFFOLDS
from hookbench.engine.prompts.loader import FunctionFiles, load_function


def read_tree(directory):
    return {
        p.relative_to(directory).as_posix(): p.read_bytes()
        for p in directory.rglob("*")
        if p.is_file()
    }


@pytest.fixture(params=["Prompt", "YAML file", "Prompty file"])
def original(request, tmp_path):
    files = create_function(tmp_path / "Plugin", "First", SCAFFOLDS[request.param])
    (tests := case_paths.find_tests_file(files.prompt)).parent.mkdir(exist_ok=True)
    tests.write_text("cases: []")
    return files


def test_copy_of_read_only_function_is_complete_and_writable(original, home):
    plugin = original.function_path.parent
    for path in (paths := list(plugin.rglob("*"))):
        path.chmod(0o555)
    copy = ensure_user_copy(original, home.prompts)
    for path in paths:
        path.chmod(0o755)
    assert read_tree(home.prompts / "Plugin") == read_tree(plugin)
    assert all(path.stat().st_mode & stat.S_IWUSR for path in home.prompts.rglob("*"))
    copy.prompt.write_text("mine")
    assert ensure_user_copy(original, home.prompts).prompt.read_text() == "mine"


@pytest.mark.parametrize("name", ["Second", "1_000", "true"])
def test_copy_has_new_name_and_copied_tests(original, name):
    before = read_tree(original.function_path.parent)
    copy = copy_function(original, original.function_path.parent, name)
    assert load_function(copy).function.name == name
    assert case_paths.find_tests_file(copy.prompt).read_text() == "cases: []"
    assert read_tree(original.function_path.parent).items() > before.items()


@pytest.mark.parametrize("name", ["Second", "FIRST"])
def test_rename_moves_tests_and_draft(original, name):
    before, opened = read_tree(original.function_path.parent), FunctionBuffer.from_disk(original)
    draft = opened.with_texts([opened.texts[0] + "\n", *opened.texts[1:]])
    renamed = rename_function(original, name)
    assert read_tree(original.function_path.parent) == {
        path.replace("First", name): data.replace(b"First", name.encode())
        for path, data in before.items()
    }
    assert save_function(rename_draft(draft, renamed)).texts[0].endswith("\n\n")
    assert load_function(renamed).function.name == name


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        ("A.yaml", "\ufeffName: 'An old' # c\r\ntemplate: x", "\ufeffName: 'B' # c\r\ntemplate: x"),
        ("A.yaml", "template: |\n  name: kept\n", "template: |\n  name: kept\n"),
        (
            "A.prompty",
            "---\ndescription: d\n---\nname: kept",
            "---\ndescription: d\n---\nname: kept",
        ),
    ],
)
def test_rename_changes_only_the_name_value(tmp_path, file, before, after):
    (tmp_path / file).write_bytes(before.encode())
    renamed = rename_function(FunctionFiles("P", tmp_path / file, None), "B")
    assert renamed.prompt.read_bytes() == after.encode()


@pytest.mark.parametrize("name", ["taken", "", "../x", "a.b", "__hidden", "é"])
def test_operations_reject_invalid_or_existing_name(original, name):
    plugin = original.function_path.parent
    create_function(plugin, "Taken", SCAFFOLDS["YAML file"])
    before = read_tree(plugin)
    for attempt in (
        lambda: create_function(plugin, name, SCAFFOLDS["Prompt"]),
        lambda: copy_function(original, plugin, name),
        lambda: rename_function(original, name),
    ):
        with pytest.raises(UsageError):
            attempt()
    assert read_tree(plugin) == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("name: Bob's\ntemplate: x", "name: New\ntemplate: x"),
        ("name: 'Bob''s' # c\ntemplate: x", "name: 'New' # c\ntemplate: x"),
        ('template: 🚢\r\nname: "a#b"\r\n', 'template: 🚢\r\nname: "New"\r\n'),
        ("name: Very\n  Old\ntemplate: x", "name: New\ntemplate: x"),
        ("name: >-\n  Old\n\ntemplate: x", "name: New\n\ntemplate: x"),
        ("{name: Old, template: x}", "{name: New, template: x}"),
        ("  name: Old\n  template: x", "  name: New\n  template: x"),
        ("template: &text Old\nname: *text", "template: &text Old\nname: New"),
        ("name: &text Old\ntemplate: *text", "name: &text New\ntemplate: *text"),
        ('template: "a\nname: b"\nname: Old', 'template: "a\nname: b"\nname: New'),
        ("inputs: [{name: a}]\nname:\ntemplate: x", "inputs: [{name: a}]\nname:\ntemplate: x"),
    ],
)
def test_rename_supports_every_yaml_scalar_style(tmp_path, before, after):
    (tmp_path / "Old.yaml").write_bytes(before.encode())
    renamed = rename_function(FunctionFiles("P", tmp_path / "Old.yaml", None), "New")
    assert renamed.prompt.read_bytes().decode() == after
    assert load_function(renamed).function.name == "New"


def test_rename_updates_name_in_malformed_draft(tmp_path):
    files = create_function(tmp_path / "Plugin", "Old", SCAFFOLDS["YAML file"])
    draft = FunctionBuffer.from_disk(files).with_texts(["template: [a\n  name: kept\nname: Old\n"])
    renamed = rename_draft(draft, rename_function(files, "New"))
    assert renamed.texts == ("template: [a\n  name: kept\nname: New\n",)
