import json

import pytest

from hookbench.engine.errors import HookbenchError, PolicyError
from hookbench.engine.hooks.policy.file import PolicyFile
from hookbench.engine.utils.masking import Masker
from tests.support.builders import make_document


@pytest.fixture
def policy_file(tmp_path):
    return PolicyFile(tmp_path / "policy.json", Masker(), optional=True)


def test_policy_is_cached_until_file_changes(policy_file):
    assert policy_file.load_policy().document["id"] == "default"
    policy_file.save_text(json.dumps(make_document(id="mine")))
    assert policy_file.load_policy() is policy_file.load_policy()
    assert (
        policy_file.load_policy().document["id"],
        policy_file.load_policy().get_protected_paths(),
    ) == ("mine", [policy_file.path])
    policy_file.path.write_text(json.dumps(make_document(id="edited")))
    assert policy_file.load_policy().document["id"] == "edited"


@pytest.mark.parametrize(
    ("corrupt_file", "expected_error"),
    [
        (lambda path: path.write_text('{\n"a": }'), r"policy\.json:2: is not valid JSON"),
        (lambda path: path.write_text(""), "is not valid JSON"),
        (lambda path: path.write_bytes(b"\xe9"), "is not UTF-8"),
        (lambda path: path.mkdir(), "is not a regular file"),
        (lambda path: path.symlink_to("gone"), "No such file"),
    ],
)
def test_invalid_file_raises_without_fallback(policy_file, corrupt_file, expected_error):
    policy_file.load_policy()
    corrupt_file(policy_file.path)
    for _ in range(2):
        with pytest.raises(PolicyError, match=expected_error):
            policy_file.load_policy()


def test_missing_required_file_raises(tmp_path):
    with pytest.raises(PolicyError, match="No such file"):
        PolicyFile(tmp_path / "typo.json", Masker(), optional=False).load_policy()


@pytest.mark.parametrize("text", ["{", "{}"])
def test_invalid_policy_is_not_saved(policy_file, text):
    with pytest.raises(HookbenchError):
        policy_file.save_text(text)
    assert not policy_file.path.exists()
