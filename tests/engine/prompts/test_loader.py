import codecs
import re

import pytest

from hookbench.engine.home import PROMPT_LIBRARY
from hookbench.engine.prompts.function import PreviewContext
from hookbench.engine.prompts.lint.linter import lint_saved_function
from hookbench.engine.prompts.loader import FORMATS, load_library, read_function_texts
from hookbench.engine.prompts.template import Piece
from hookbench.engine.tools.pure import PURE_TOOLS
from tests.support.prompt_corpus import MALFORMED_FUNCTIONS, VALID_FUNCTIONS


@pytest.fixture
def write_tree(tmp_path):
    def write_files(files):
        for name, content in files.items():
            (path := tmp_path / "All" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "All"

    return write_files


def get_function_names(library):
    return [function.full_name for function in library.functions]


@pytest.mark.parametrize(
    ("directory", "name", "expected"),
    [
        (".", None, ["A.One", "A.Two", "B.Three"]),
        ("A", None, ["A.One", "A.Two"]),
        ("A/Two/..", "Mine", ["Mine.One", "Mine.Two"]),
        ("A/Two", None, ["A.Two"]),
    ],
)
def test_load_library_accepts_function_plugin_or_library_path(
    write_tree, directory, name, expected
):
    functions = ["A/One", "A/Two", "B/Three", "A/.hidden", "A/__cache"]
    root = write_tree({f"{function}/skprompt.txt": "x" for function in functions})
    library = load_library(root / directory, name)
    assert (get_function_names(library), library.diagnostics) == (expected, [])


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")],
)
async def test_loader_accepts_boms_and_any_file_name_case(write_tree, bom, encoding):
    texts = {"SKPrompt.TXT": "Grüße\r\n{{$to}}", "Config.JSON": '{\r\n"description": "Ωμέγα"}'}
    root = write_tree({f"F/{name}": bom + text.encode(encoding) for name, text in texts.items()})
    (function,) = load_library(root).functions
    assert function.config.description == "Ωμέγα"
    assert (await function.render({"to": "x"}, PreviewContext([]))).messages[
        0
    ].content == "Grüße\r\nx"


@pytest.mark.parametrize(
    ("file", "content", "line", "expected_error"),
    [
        ("skprompt.txt", "\n{{$a b}}", 2, "expected a single variable name"),
        ("skprompt.txt", b"\n\ncaf\xe9", 3, "is not UTF-8"),
        ("config.json", '{\n"a" 1}', 2, "is not valid JSON"),
        ("config.json", '{\n"template_format": "f-string"}', 2, '"f-string" is not supported'),
    ],
)
def test_invalid_function_is_reported_and_others_load(
    write_tree, file, content, line, expected_error
):
    root = write_tree(
        {"Good/skprompt.txt": "x", "Bad/skprompt.txt": "x"} | {f"Bad/{file}": content}
    )
    library = load_library(root)
    (diagnostic,) = library.diagnostics
    assert get_function_names(library) == ["All.Good"]
    assert [entry.files.name for entry in library.entries] == ["Bad", "Good"]
    assert (diagnostic.path, diagnostic.line, diagnostic.severity) == (
        root / "Bad" / file,
        line,
        "error",
    )
    assert expected_error in diagnostic.message


@pytest.mark.parametrize(
    ("file", "warning"),
    [
        ("Poem/index.yaml", "it has no template"),
        ("Poem/config.json", "it has a config but no skprompt.txt"),
    ],
)
def test_directory_without_functions_reports_skipped_files(write_tree, file, warning):
    skipped, empty = load_library(write_tree({file: "{}"})).diagnostics
    assert (skipped.severity, empty.severity) == ("warning", "error")
    assert warning in skipped.message
    assert "No functions found" in empty.message


def test_missing_directory_is_an_error(tmp_path):
    (diagnostic,) = load_library(tmp_path / "missing").diagnostics
    assert str(diagnostic) == f"{tmp_path / 'missing'}: error: No such file or directory."


def test_dangling_symlink_is_an_error_only_for_config(write_tree):
    root = write_tree({"Good/skprompt.txt": "x", "Bad/skprompt.txt": "x"})
    (root / "loop").symlink_to("loop")
    (root / "Bad" / "config.json").symlink_to("missing")
    library = load_library(root)
    assert get_function_names(library) == ["All.Good"]
    assert [diagnostic.path.name for diagnostic in library.diagnostics] == ["config.json"]


def test_loading_runs_no_code_and_writes_nothing(write_tree):
    root = write_tree({"F/skprompt.txt": "x", "native.py": "open(__file__ + '.ran', 'w')"})
    before = set(root.rglob("*"))
    assert get_function_names(load_library(root)) == ["All.F"]
    assert set(root.rglob("*")) == before


def test_bundled_prompts_pass_the_linter():
    library = load_library(PROMPT_LIBRARY)
    tools = [*PURE_TOOLS, *(function.as_tool() for function in library.functions)]
    assert library.functions
    assert not library.directory_diagnostics
    assert [
        str(diagnostic) for e in library.entries for diagnostic in lint_saved_function(e, tools)
    ] == []


def assert_settings_were_read(library):
    """Assert that the services have exactly the numbers that appear in each config's text."""
    for entry in library.entries:
        if entry.function and entry.files.config.exists():
            _, text = read_function_texts(entry.files)
            services = entry.function.config.services.values()
            for key in ("max_tokens", "temperature", "top_p"):
                expected_numbers = {
                    float(n) for n in re.findall(rf'"{key}"\s*:\s*"?([\d.]+)', text)
                }
                assert {s[key] for s in services if key in s} == expected_numbers, (
                    entry.files.config
                )


def test_corpus_loads_except_malformed_functions(corpus):
    assert get_function_names(corpus) == sorted(path.replace("/", ".") for path in VALID_FUNCTIONS)
    assert_settings_were_read(corpus)
    errors = [diagnostic for diagnostic in corpus.diagnostics if diagnostic.severity == "error"]
    assert [f"Depot/{error.path.parent.name}" for error in errors] == list(MALFORMED_FUNCTIONS)
    for error in errors:
        assert error.rule == "invalid-file"
        assert error.message.startswith("is not valid JSON")


def test_load_library_accepts_string_path(write_tree):
    assert get_function_names(load_library(str(write_tree({"F/skprompt.txt": "x"})))) == ["All.F"]


def test_duplicate_function_name_is_reported(write_tree):
    root = write_tree({"F/skprompt.txt": "x", "other.yaml": "name: f\ntemplate: x"})
    [diagnostic] = load_library(root).diagnostics
    assert (diagnostic.path, diagnostic.rule) == (root / "other.yaml", "duplicate-function")


def test_semantic_kernel_samples_load(shared_data):
    library = load_library(shared_data / "sk-samples")
    assert len(library.functions) == len(library.entries) == 51
    assert_settings_were_read(library)


def test_prompts_from_public_projects_load_unless_malformed(shared_data):
    root = shared_data / "prompts-in-the-wild"
    loaded_count = 0
    errors = []
    for project in filter(lambda path: path.is_dir(), root.iterdir()):
        assert_settings_were_read(library := load_library(project))
        loaded_count += len(library.functions)
        errors += [d.message for d in library.diagnostics if d.severity == "error"]
    assert loaded_count + len(errors) == len(list(root.rglob("skprompt.txt")))
    reasons = sorted(re.search("not valid JSON", message)[0] for message in errors)
    assert reasons == ["not valid JSON"] * 2


async def test_load_library_accepts_custom_template_factory(write_tree):
    class Formatted:
        variables = ("name",)

        def __init__(self, source):
            self.source = source

        async def render(self, arguments, trust, scope):
            return [Piece(self.source.format_map(arguments), markup=False)]

    directory = write_tree(
        {"P/F/skprompt.txt": "Hi {name}", "P/F/config.json": '{"template_format": "py"}'}
    )
    [function] = load_library(directory, formats=FORMATS | {"py": Formatted}).functions
    prompt = await function.render({"name": "Ann"}, PreviewContext(()))
    assert [message.content for message in prompt.messages] == ["Hi Ann"]
