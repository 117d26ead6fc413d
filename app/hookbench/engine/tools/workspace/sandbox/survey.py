"""Collects what a sandbox must hide and protect. It changes nothing, so a preview can use it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from hookbench.engine.errors import ToolError
from hookbench.engine.tools.command_runner import Command, Restrictions
from hookbench.engine.tools.read_filter import ALLOW_ALL_READS, ReadFilter
from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox import repositories
from hookbench.engine.tools.workspace.sandbox.git_config import GitReader
from hookbench.engine.tools.workspace.sandbox.hidden_files import group_by_working_tree
from hookbench.engine.tools.workspace.sandbox.hidden_history import HiddenHistory, load_histories
from hookbench.engine.tools.workspace.sandbox.scanner import TreeScan, TreeScanner, find_hard_links


@dataclass(slots=True)
class Survey:
    """All paths are resolved."""

    root: Path
    home: Path
    restrictions: Restrictions
    scanner: TreeScanner
    git: GitReader
    excluded_paths: list[Path] = field(default_factory=list)
    """Hidden whole, and not scanned."""
    readable_roots: list[Path] = field(default_factory=list)
    external_git_directory: Path | None = None
    scan: TreeScan = field(default_factory=TreeScan)
    """The union over all roots."""
    hidden_names: dict[Path, list[str]] = field(default_factory=dict)
    """By git directory, the hidden files of its working tree."""
    tracked_files: set[Path] = field(default_factory=set)
    """The hidden files that are in an index."""
    histories: list[HiddenHistory] = field(default_factory=list)
    """Only those that store a version of a hidden file."""

    def scan_tree(self, root: Path) -> TreeScan:
        return self.scanner.scan_tree(root, self._get_read_filter(root), self.excluded_paths)

    def _get_read_filter(self, root: Path) -> ReadFilter:
        """Rules on `files.read` concern the workspace, which a readable root may contain."""
        return self.restrictions.read_filter if root == self.root else ALLOW_ALL_READS


def survey_command(
    command: Command, scanner: TreeScanner, git: GitReader, history_cache: dict[Path, HiddenHistory]
) -> Survey:
    restrictions = command.restrictions
    root = resolve_real_path(command.working_directory)
    home = resolve_real_path(Path.home())
    survey = Survey(root, home, restrictions, scanner, git)
    survey.excluded_paths += map(resolve_real_path, restrictions.hidden_paths)
    if any(map(root.is_relative_to, survey.excluded_paths)):
        raise ToolError(f"The directory {root} is hidden from commands, like Hookbench's own data.")
    if root == Path("/"):
        raise ToolError("The sandbox needs a workspace other than /.")

    survey.readable_roots += map(resolve_real_path, restrictions.readable_paths)
    if restrictions.is_directory_writable:
        survey.external_git_directory = repositories.find_external_git_directory(root, git)
        if enclosing_tree := repositories.find_enclosing_working_tree(root, home):
            survey.readable_roots.append(enclosing_tree)
    survey.readable_roots = [
        path
        for path in survey.readable_roots
        if path.exists() and not any(map(path.is_relative_to, [root, *survey.excluded_paths]))
    ]
    roots = list(filter(None, [root, survey.external_git_directory, *survey.readable_roots]))
    if home.is_dir() and any(map(home.is_relative_to, roots)):
        # Shell startup files and application data hold keys under arbitrary names.
        survey.excluded_paths += [
            path for path in home.glob(".*") if not (path in roots or path.is_symlink())
        ]
    for directory in filter(os.path.isdir, roots):
        survey.scan.add_scan(survey.scan_tree(directory))
    _add_intercepted_files(survey)
    survey.scan.hidden_files += find_hard_links(root, survey.scan.hidden_files)
    _find_tracked_files(survey)
    survey.histories = load_histories(git, survey.hidden_names, history_cache)
    return survey


def _add_intercepted_files(survey: Survey) -> None:
    """Python interceptors can answer differently each time, so their results are not cached."""
    survey.scan.hidden_files += [
        resolve_real_path(path)
        for path in survey.restrictions.read_filter.find_intercepted_files(survey.root)
        if path.is_file() and not any(map(path.is_relative_to, survey.excluded_paths))
    ]


def _find_tracked_files(survey: Survey) -> None:
    scan = survey.scan
    for tree, names in group_by_working_tree(set(scan.hidden_files), scan.working_trees).items():
        if git_directory := repositories.find_git_directory(tree):
            survey.hidden_names[git_directory] = names
            tracked_names = survey.git.find_tracked_names(git_directory, names)
            survey.tracked_files.update(tree / name for name in tracked_names)
