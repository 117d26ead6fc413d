from pathlib import Path

import pytest

from hookbench.engine.errors import FileError
from hookbench.engine.traces.exports.validation import validate_item
from hookbench.engine.traces.exports.verify import BodyLine, ChainEntry

ENTRY = {"seq": 0, "kind": "new", "turn": 0, "time": "2027-01-02T10:00:00.000000Z"}


@pytest.mark.parametrize(
    "text", ['{"a":NaN}', '{"a":1e999}', '"\\ud800"', '{"a":NaN,"a":1}', '[{"a":1,"\\u0061":2}]']
)
def test_validation_rejects_json_that_sqlite_reads_differently(text):
    """SQLite's parse error would be mistaken for corruption of the whole journal."""
    for item in (BodyLine("0", text), ChainEntry("0", text, ENTRY)):
        with pytest.raises(FileError, match="is not valid"):
            validate_item(Path("trace.jsonl"), item, {}.__getitem__)
