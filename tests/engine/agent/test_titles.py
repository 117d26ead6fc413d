import pytest

from hookbench.engine.agent.titles import parse_title

MESSAGE = "How do I reverse a linked list in Python? 東京の天気を教えて"


@pytest.mark.parametrize(
    ("reply", "title"),
    [
        ("Reversing a linked list\n", "Reversing a linked list"),
        ('**Title:** "Linked lists in Python."', "Linked lists in Python"),
        ("# Python list reversal", "Python list reversal"),
        ("「東京の天気」", "東京の天気"),
        ("", ""),
        ("...", ""),
        ("Sure, I would be glad to help", ""),
        ("A title on linked lists:", ""),
        ("Linked list\n\nFirst, walk it", ""),
        ("Linked \x1b[2J list", ""),
        ("To reverse a linked list in Python you walk it", ""),
    ],
)
def test_parse_title_strips_quotes_and_rejects_non_titles(reply, title):
    assert parse_title(reply, MESSAGE) == title
