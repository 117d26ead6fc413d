"""The location of a function's tests file. Prompt loaders ignore both locations."""

from pathlib import Path

TESTS_FILENAME = "tests.yaml"
TESTS_DIRECTORY = "__tests__"


def find_tests_file(template_path: Path) -> Path:
    """Return the tests file for the template at `template_path`. The file may not exist."""
    if template_path.suffix.lower() == ".txt":
        default_path = template_path.with_name(TESTS_FILENAME)
    else:
        default_path = template_path.parent / TESTS_DIRECTORY / f"{template_path.stem}.yaml"
    names = (default_path.name.lower(), default_path.with_suffix(".yml").name.lower())
    return min(
        (path for path in default_path.parent.glob("*") if path.name.lower() in names),
        default=default_path,
    )
