"""Measures the longest stall of the window's event loop while the prompt editor is used.

Usage, from the checkout: python -m benchmarks.editor
Without a display, set QT_QPA_PLATFORM=offscreen.
"""

import asyncio
import statistics
import textwrap
import time

from PySide6.QtTest import QTest

from benchmarks.qt import measure_stall, run_in_qt
from hookbench.engine.home import Home
from hookbench.ui.app import open_window, tune_interpreter
from tests.support.editor import CONFIG, EditorDriver, write_function
from tests.support.window import WindowDriver, wait_until

LINE = "Some words of a long prompt, which asks about {{$name}} again.\n"
TEXT = LINE * (100_000 // len(LINE))
PROMPTS = {
    "Plain": TEXT,
    "Chat": f'<message role="user">\n{TEXT}</message>\n{{{{time.today}}}}',
    "OneLine": TEXT.replace("\n", " "),
    "Megabyte": TEXT * 10,
}
TYPED_TEXT = " and then some more words are typed at its end" * 2
KEY_INTERVAL_SECONDS = 0.06


async def type_with_delay(control, text):
    for key in text:
        QTest.keyClick(control, key)
        await asyncio.sleep(KEY_INTERVAL_SECONDS)


async def measure_typing(editor_driver, name):
    async with measure_stall(f"{name}: open"):
        editor = await editor_driver.open_function(f"Long.{name}")
        preview = editor_driver.page.runner.preview
        await wait_until(lambda: preview.messages and len(preview.messages[0].content) > 50_000)
    await editor_driver.append_text("Prompt", "")
    async with measure_stall(f"{name}: type {len(TYPED_TEXT)} keys"):
        await type_with_delay(editor.prompt, TYPED_TEXT)
    delays = []
    for key in "0123456":
        start_time = time.perf_counter()
        QTest.keyClick(editor.prompt, key)
        await wait_until(lambda key=key: preview.messages[-1].content.rstrip().endswith(key))
        delays.append(time.perf_counter() - start_time)
        await asyncio.sleep(1)
    print(f"{name}: from a key to the preview, median {statistics.median(delays) * 1000:.0f} ms")
    async with measure_stall(f"{name}: find"):
        await editor_driver.press_shortcut("Ctrl+F")
        await type_with_delay(await editor_driver.wait_for_widget("Text to find"), "some")
        await editor_driver.press_shortcut("Esc")
    async with measure_stall(f"{name}: save"):
        await editor_driver.save_function()
        await editor_driver.page.browser.reload_catalog()


async def main(directory, theme):
    for name, prompt in PROMPTS.items():
        write_function(directory / "Long", name, prompt, CONFIG)
    write_function(
        directory / "Long", "Handlebars", TEXT.replace("$", ""), '{"template_format": "handlebars"}'
    )
    (directory / "Long" / "Yaml.yaml").write_text(f"template: |\n{textwrap.indent(TEXT, '  ')}  .")
    for number in range(1000):
        write_function(
            directory / "many" / f"Plugin{number // 50}", f"Function{number}", LINE * 5, CONFIG
        )
    async with open_window(Home(directory / "home"), theme) as window:
        tune_interpreter()
        editor_driver = EditorDriver(WindowDriver(window, QTest))
        await editor_driver.click_widget("Plugins")
        browser = editor_driver.page.browser
        await browser.update_directories(directory / "Long")
        async with measure_stall("1,000 functions: open and lint"):
            await browser.update_directories(directory / "many")
        async with measure_stall("1,000 functions: search"):
            await type_with_delay(
                await editor_driver.wait_for_widget("Search functions"), "function99"
            )
            await editor_driver.type_text("Search functions", "")
        for name in (*PROMPTS, "Handlebars", "Yaml"):
            await measure_typing(editor_driver, name)


if __name__ == "__main__":
    run_in_qt(main)
