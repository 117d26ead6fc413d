"""Measures loading and rendering prompts in Hookbench and in Semantic Kernel for Python.

Usage: python -m benchmarks.prompts [PYTHON]

PYTHON is an interpreter that has `semantic-kernel`. The default is the one that
packaging/test-servers installs. Each runtime executes this file in its own process, on the same
directories. Rendering includes parsing into chat messages. Times are CPU time, including workers.

The peer's interpreter may be older and lacks Hookbench, so imports stay inside the functions.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FUNCTION_COUNT = 1000
ROUND_COUNT = 5
ARGUMENTS = {"input": "Is 1 < 2? " * 20, "language": "French", "tone": "plain"}
PARAGRAPH = "Answer in {language}, in a {tone} tone. Keep names and figures as they are. " * 4
PLAIN = f"{PARAGRAPH}\n\n{{input}}\n"
CHAT = f'<message role="system">{PARAGRAPH}</message>\n<message role="user">{{input}}</message>\n'
RENDER_CASES = {
    "plain": ("semantic-kernel", PLAIN, 1000),
    "chat": ("semantic-kernel", CHAT, 1000),
    "100KB": ("semantic-kernel", CHAT * (100_000 // len(CHAT)), 20),
    "handlebars": ("handlebars", CHAT, 300),
    "jinja2": ("jinja2", CHAT, 300),
    "handlebars-loop": ("handlebars", "{{{{#each (array 1 2 3)}}}}Go. {{{{/each}}}}" + PLAIN, 300),
    "jinja2-loop": ("jinja2", "{{% for n in [1, 2, 3] %}}Go. {{% endfor %}}" + PLAIN, 300),
}


def write_function(directory, template_format, template):
    sigil = "$" if template_format == "semantic-kernel" else ""
    config = {
        "schema": 1,
        "description": f"The function {directory.name}.",
        "template_format": template_format,
        "execution_settings": {"default": {"max_tokens": 500, "temperature": 0.2, "top_p": 1}},
        "input_variables": [{"name": name, "description": f"The {name}."} for name in ARGUMENTS],
    }
    directory.mkdir(parents=True)
    (directory / "config.json").write_text(json.dumps(config, indent=2))
    blocks = {name: f"{{{{{sigil}{name}}}}}" for name in ARGUMENTS}
    (directory / "skprompt.txt").write_text(template.format(**blocks))


def build_hookbench_adapter():
    import psutil

    from hookbench.engine.prompts.function import PreviewContext
    from hookbench.engine.prompts.loader import load_library

    def load_plugin(plugin):
        return {function.name: function for function in load_library(plugin).functions}

    async def render_function(function):
        return (await function.render(ARGUMENTS, PreviewContext([]))).messages

    def get_cpu_seconds():
        worker_times = [child.cpu_times() for child in psutil.Process().children()]
        return time.process_time() + sum(times.user + times.system for times in worker_times)

    return load_plugin, render_function, get_cpu_seconds


def build_semantic_kernel_adapter():
    from semantic_kernel import Kernel
    from semantic_kernel.contents import ChatHistory
    from semantic_kernel.functions import KernelArguments, KernelPlugin

    kernel = Kernel()

    def load_plugin(plugin):
        return KernelPlugin.from_directory(plugin.name, str(plugin.parent)).functions

    async def render_function(function):
        text = await function.prompt_template.render(kernel, KernelArguments(**ARGUMENTS))
        return ChatHistory.from_rendered_prompt(text).messages

    return load_plugin, render_function, time.process_time


async def measure_runtime(build_adapter, root):
    """Return (milliseconds, output) for each job. The first render of each is a warm-up."""
    load_plugin, render_function, get_cpu_seconds = build_adapter()
    functions = load_plugin(root / "Rendered")
    results = {}
    start_time = get_cpu_seconds()
    loaded = load_plugin(root / "Many")
    results[f"load {FUNCTION_COUNT:,} functions"] = (
        (get_cpu_seconds() - start_time) * 1000,
        len(loaded),
    )
    del loaded
    for name, (*_, repeat_count) in RENDER_CASES.items():
        output = [message.content.strip() for message in await render_function(functions[name])]
        start_time = get_cpu_seconds()
        for _ in range(repeat_count):
            await render_function(functions[name])
        results[f"render {name}"] = (get_cpu_seconds() - start_time) * 1000 / repeat_count, output
    return results


async def measure_keystroke(directory):
    """Return the milliseconds of the editor's work after an edit: load, lint and render."""
    from hookbench.engine.prompts.function import PreviewContext
    from hookbench.engine.prompts.lint.linter import lint_function
    from hookbench.engine.prompts.loader import load_function, load_library, read_function_texts

    files = load_library(directory).entries[0].files
    texts = read_function_texts(files)
    times = []
    for _ in range(ROUND_COUNT):
        start_time = time.process_time()
        lint_function(loaded := load_function(files, *texts), *texts, [])
        await loaded.function.render(ARGUMENTS, PreviewContext([]))
        times.append(time.process_time() - start_time)
    return statistics.median(times) * 1000


def compare_runtimes(peer, root):
    for number in range(FUNCTION_COUNT):
        write_function(root / "Many" / f"F{number}", "semantic-kernel", (PLAIN, CHAT)[number % 2])
    for name, (template_format, template, _) in RENDER_CASES.items():
        write_function(root / "Rendered" / name, template_format, template)
    interpreters = {"hookbench": sys.executable, "semantic_kernel": peer}
    runs = {runtime: [] for runtime in interpreters}
    for _ in range(ROUND_COUNT):  # Alternate, so that noise affects both equally.
        for runtime, python in interpreters.items():
            output = subprocess.check_output([python, "-P", __file__, runtime, root])
            runs[runtime].append(json.loads(output))
    print(f"{'median CPU ms':24}{'Hookbench':>12}{'Semantic Kernel':>18}{'ratio':>8}")
    for job, (_, expected) in runs["hookbench"][0].items():
        assert expected == runs["semantic_kernel"][0][job][1], f"The results of {job} differ."
        ours, theirs = (
            statistics.median(run[job][0] for run in runs[runtime]) for runtime in interpreters
        )
        print(f"{job:24}{ours:12.3f}{theirs:18.3f}{ours / theirs:8.2f}")
    milliseconds = asyncio.run(measure_keystroke(root / "Rendered/100KB"))
    print(f"{'load, lint, render 100KB':24}{milliseconds:12.3f}")


def main():
    if len(sys.argv) == 3:
        build_adapter = {
            "hookbench": build_hookbench_adapter,
            "semantic_kernel": build_semantic_kernel_adapter,
        }[sys.argv[1]]
        print(json.dumps(asyncio.run(measure_runtime(build_adapter, Path(sys.argv[2])))))
        return
    import platformdirs

    default_interpreter = (
        platformdirs.user_cache_path("hookbench-tests") / "semantic-kernel/bin/python"
    )
    with tempfile.TemporaryDirectory() as root:
        compare_runtimes(sys.argv[1] if sys.argv[1:] else default_interpreter, Path(root))


if __name__ == "__main__":
    main()
