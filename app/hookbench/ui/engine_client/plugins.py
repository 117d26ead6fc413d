"""The engine operations of the Plugins view."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hookbench.engine.authoring.analysis import BufferAnalysis, analyze_buffer
from hookbench.engine.authoring.catalog import FunctionCatalog
from hookbench.engine.authoring.preview import PromptPreview, render_preview
from hookbench.engine.authoring.renaming import RenameResult, rename_function
from hookbench.engine.authoring.runs import CompletedRun, find_last_run
from hookbench.engine.evals.prompt_tests import case_writer
from hookbench.engine.evals.prompt_tests.assertions import get_validation_error
from hookbench.engine.evals.prompt_tests.cases import PromptTestCase, load_cases, parse_cases
from hookbench.engine.prompts.case_paths import find_tests_file
from hookbench.engine.prompts.editing import file_operations
from hookbench.engine.prompts.editing.buffers import FunctionBuffer, save_function
from hookbench.engine.prompts.editing.scaffolds import Scaffold
from hookbench.engine.prompts.function import PromptFunction
from hookbench.engine.prompts.loader import FunctionFiles, LoadResult
from hookbench.engine.settings import ChatSetup
from hookbench.engine.tools.base import Tool
from hookbench.engine.utils.files import TextFile
from hookbench.ui.engine_client.service import EngineService, engine_method


class PluginService(EngineService):
    """File access and parsing run in worker threads, so that they do not delay running chats."""

    # Functions

    @engine_method
    async def update_catalog(self, catalog: FunctionCatalog, *, force: bool) -> FunctionCatalog:
        return await catalog.load_changes(self._workbench, force=force)

    async def read_function(self, files: FunctionFiles) -> FunctionBuffer:
        return await self._bridge.run_in_thread(FunctionBuffer.from_disk, files)

    async def save_function(
        self, buffer: FunctionBuffer, strip_bom_paths: Sequence[Path]
    ) -> FunctionBuffer:
        """Write `buffer` and return the saved state, or raise `ConflictError`."""
        return await self._bridge.run_in_thread(save_function, buffer, strip_bom_paths)

    async def create_function(self, plugin: Path, name: str, scaffold: Scaffold) -> FunctionFiles:
        return await self._bridge.run_in_thread(
            file_operations.create_function, plugin, name, scaffold
        )

    async def copy_function(self, files: FunctionFiles, plugin: Path, name: str) -> FunctionFiles:
        return await self._bridge.run_in_thread(file_operations.copy_function, files, plugin, name)

    async def ensure_user_copy(self, bundled: FunctionFiles, library: Path) -> FunctionFiles:
        return await self._bridge.run_in_thread(file_operations.ensure_user_copy, bundled, library)

    @engine_method
    async def rename_function(self, files: FunctionFiles, name: str) -> RenameResult:
        return await rename_function(self._workbench.journal, files, name)

    async def analyze_buffer(
        self, buffer: FunctionBuffer, saved: LoadResult | None, tools: Sequence[Tool]
    ) -> BufferAnalysis:
        return await self._bridge.run_in_thread(analyze_buffer, buffer, saved, tools)

    @engine_method
    async def render_preview(
        self, function: PromptFunction, values: Mapping[str, str], setup: ChatSetup
    ) -> PromptPreview:
        return await render_preview(self._workbench, function, values, setup)

    # Runs

    @engine_method
    def list_conversation_ids(self, function_path: Path) -> list[str]:
        """Return the conversations that hold the function's runs, most recent first."""
        conversations = self._workbench.journal.list_conversations(str(function_path))
        return [conversation.id for conversation in conversations]

    @engine_method
    def get_function_path(self, conversation_id: str) -> Path:
        return Path(self._workbench.journal.get_conversation(conversation_id).prompt_path)

    @engine_method
    def find_last_run(self, conversation_id: str) -> CompletedRun | None:
        return find_last_run(self._workbench.journal, conversation_id)

    # Tests

    async def load_cases(self, files: FunctionFiles) -> list[PromptTestCase]:
        return await self._bridge.run_in_thread(load_cases, find_tests_file(files.prompt))

    async def parse_cases(self, text: str, path: Path) -> list[PromptTestCase]:
        return await self._bridge.run_in_thread(parse_cases, text, path)

    async def add_case(
        self,
        files: FunctionFiles,
        name: str,
        inputs: Mapping[str, str],
        expectations: Sequence[case_writer.Expectation],
    ) -> None:
        path = find_tests_file(files.prompt)
        await self._bridge.run_in_thread(case_writer.add_case, path, name, inputs, expectations)

    async def get_assertion_error(self, kind: str, expected: str) -> str:
        """Return why `expected` is invalid for an assertion of `kind`, or "" if it is valid."""
        return await self._bridge.run_in_thread(get_validation_error, kind, expected)

    async def read_tests_file(self, path: Path) -> TextFile:
        return await self._bridge.run_in_thread(case_writer.read_tests_file, path)

    @engine_method
    def save_tests_file(
        self, path: Path, original: TextFile, text: str, *, overwrite: bool
    ) -> None:
        """Write `text`. On the engine thread, two saves cannot interleave check and write."""
        case_writer.save_tests_file(path, original, text, overwrite=overwrite)
