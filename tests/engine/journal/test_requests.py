from hookbench.engine.journal.entries import parse_entry
from hookbench.engine.journal.requests import rebuild_request
from hookbench.engine.messages import Message


def test_rebuild_request_expands_ranges_and_skips_notices():
    roles = ["user", "user", "notice", "user"]
    branch = [Message(role, "text", id=str(index)) for index, role in enumerate(roles)]
    parts = [{"role": "system", "content": "hash", "status": "ok"}, {"first": "1", "last": "3"}]
    step = parse_entry({"seq": 0, "kind": "step", "request": parts})
    request = rebuild_request(step, {"hash": "Be brief."}.get, lambda _: reversed(branch))
    assert request == [Message("system", "Be brief."), branch[1], branch[3]]
