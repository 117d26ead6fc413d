"""Times the chat list and its search, with 10,000 chats of ten 60-word messages.

Usage, from the checkout: python -m benchmarks.chats
"""

import asyncio
import random
import statistics
import string
import time
from contextlib import closing
from itertools import accumulate, pairwise

from benchmarks.qt import run_in_qt
from benchmarks.window import compute_p99, measure_in_callback
from hookbench.engine.events import MessageAdded
from hookbench.engine.home import Home
from hookbench.engine.journal import chat_list, search
from hookbench.engine.journal.deletion import iter_deletion_steps
from hookbench.engine.journal.store import Journal
from hookbench.engine.messages import Message, generate_id
from hookbench.ui.app import open_window

CHAT_COUNT = 10_000
MESSAGES_PER_CHAT = 10
WORDS_PER_MESSAGE = 60
VOCABULARY_SIZE = 30_000


def populate_journal(journal):
    """Store chats of random, Zipf-distributed words. Return the words, most frequent first."""
    rng = random.Random(1)
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9)))
        for _ in range(VOCABULARY_SIZE)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY_SIZE + 1)))
    for _ in range(CHAT_COUNT):
        chat = journal.create_conversation({})
        parent_id = ""
        journal.rename_conversation(chat, " ".join(rng.choices(words, k=4)))
        for role in ("user", "assistant") * (MESSAGES_PER_CHAT // 2):
            text = " ".join(rng.choices(words, cum_weights=weights, k=WORDS_PER_MESSAGE))
            message = Message(role, text, id=generate_id(), parent=parent_id)
            journal.record_event(chat, MessageAdded(message))
            parent_id = message.id
    return words


def report_cpu_time(name, operation, repeat_count=5):
    samples = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        operation()
        samples.append(time.process_time() - start_time)
    print(f"{name}: {statistics.median(samples) * 1000:,.0f} ms of CPU")


def measure_engine(journal):
    words = populate_journal(journal)
    database = journal.database
    report_cpu_time(
        "index all at once", lambda: asyncio.run(search.update_index(database)), repeat_count=1
    )
    queries = {"a letter": "a", "the most frequent word": words[0], "a rare word": words[20_000]}
    for name, text in queries.items():
        report_cpu_time(
            f"search for {name}",
            lambda text=text: asyncio.run(search.search_messages(database, text)),
        )
    report_cpu_time("read the list", lambda: chat_list.list_chats(journal))
    remaining_chats = chat_list.list_chats(journal)
    report_cpu_time(
        "delete a chat", lambda: list(iter_deletion_steps(journal, remaining_chats.pop().id))
    )
    times = [time.process_time()]
    times += [time.process_time() for _ in iter_deletion_steps(journal, remaining_chats.pop().id)]
    longest = max(end - start for start, end in pairwise([*times, time.process_time()]))
    print(f"the longest step of a deletion: {longest * 1000:,.0f} ms of CPU")


async def measure_window(home, theme):
    async with open_window(home, theme) as window:
        sidebar = window.chat_page.sidebar
        bar = sidebar.view.verticalScrollBar()
        refills = []
        for _ in range(9):
            sidebar.search_input.setText("a")
            await asyncio.sleep(0.5)
            refills.append(await measure_in_callback(sidebar.search_input.clear))
        print(f"fill and paint the list: {statistics.median(refills):.0f} ms")
        scrolls = [
            await measure_in_callback(bar.setValue, page_index * 30) for page_index in range(300)
        ]
        print(f"scroll it by a page, 99th percentile: {compute_p99(scrolls):.0f} ms")


async def main(directory, theme):
    def run_engine_benchmarks():
        with closing(Journal(home.journal)) as journal:
            measure_engine(journal)

    (home := Home(directory)).create()
    await asyncio.to_thread(run_engine_benchmarks)  # It calls `asyncio.run`.
    await measure_window(home, theme)


if __name__ == "__main__":
    run_in_qt(main)
