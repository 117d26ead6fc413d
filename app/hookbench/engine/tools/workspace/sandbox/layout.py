"""Turns a survey into the mounts of one command, and into the audit that follows it."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from importlib.util import cache_from_source
from pathlib import Path

from hookbench.engine.tools.command_variables import is_credential
from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox import hidden_files, host_mounts, repositories
from hookbench.engine.tools.workspace.sandbox.audit import Audit
from hookbench.engine.tools.workspace.sandbox.git_config import format_config, remove_credentials
from hookbench.engine.tools.workspace.sandbox.git_wrapper import WRAPPER_PATH, build_wrapper_script
from hookbench.engine.tools.workspace.sandbox.guard_rules import GuardRules
from hookbench.engine.tools.workspace.sandbox.mounts import MountTable
from hookbench.engine.tools.workspace.sandbox.placeholders import Placeholders
from hookbench.engine.tools.workspace.sandbox.scanner import find_hard_links
from hookbench.engine.tools.workspace.sandbox.survey import Survey
from hookbench.engine.utils.masking import Masker

_GLOBAL_CONFIG_PATH = Path("/run/hookbench/gitconfig")
_GLOBAL_FILE_KEYS = ("core.excludesfile", "core.attributesfile", "commit.template")
_UNAVAILABLE_VARIABLES = (
    *("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),
    *("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMP", "TEMP", "XDG_CACHE_HOME"),
    "GIT_CONFIG_GLOBAL",
)
_OWN_CODE_PATHS = (Path(__file__).parents[4], Path(sys.prefix), Path(sys.executable))
"""The helpers that start a sandbox run this code outside it."""


class Layout:
    """The mounts and variables of one command. `stack` owns its temporary files."""

    def __init__(
        self,
        survey: Survey,
        variables: Mapping[str, str],
        private_directory: Path,
        stack: ExitStack,
    ) -> None:
        self._survey = survey
        self._stack = stack
        self._private_directory = private_directory
        self._staging_directory = Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(dir=private_directory, ignore_cleanup_errors=True)
            )
        )
        self._global_config = survey.git.read_global_config(survey.root, variables)
        self.table = MountTable(self._stage_file(b""))
        self.audit = Audit(survey.git, survey.scan_tree)
        self.protected_paths: list[Path] = []
        """Resolved. Some are missing."""
        self.variables = {
            **{name: variables[name] for name in variables if name not in _UNAVAILABLE_VARIABLES},
            "TMPDIR": "/tmp",
        }

    def mount_trees(self, workspace_overlay: Sequence[str], *, has_overlays: bool) -> None:
        """Mount the system, the workspace and the toolchains.

        `workspace_overlay` holds the arguments that mount the workspace for a trial, or nothing.
        """
        survey, table = self._survey, self.table
        host_mounts.mount_system(table)
        if survey.home != Path("/") and not table.is_visible(survey.home):
            table.add_tmpfs(survey.home, is_writable=False)
            table.copy_symlink(Path.home())
        for path in survey.readable_roots:
            host_mounts.expose_path(table, path)
        for path in survey.restrictions.readable_paths:
            table.copy_symlink(path)
        self._mount_roots(workspace_overlay)
        for path in survey.excluded_paths:
            table.hide_path(path)
        self._mount_git_identity()
        self._mount_caches(has_overlays)
        for path in host_mounts.iter_toolchain_paths(survey.home, survey.root, self.variables):
            if self._can_expose(path) and host_mounts.expose_path(table, path):
                host_mounts.hide_top_level_secrets(table, path)
        for path in (*survey.restrictions.hidden_paths, self._private_directory):
            table.hide_path(path)

    def restrict_trees(self, placeholders: Placeholders) -> None:
        """Hide and protect what the survey found."""
        survey, scan, table = self._survey, self._survey.scan, self.table
        for directory in scan.unlistable_directories:
            table.hide_path(directory)
        hidden_files.mount_blank_files(table, scan, survey.tracked_files, self._staging_directory)
        host_mounts.hide_host_secrets(table, survey.home, self.variables)
        self.audit.known_directories.update(scan.git_directories, scan.unlistable_directories)
        self._protect_paths([*survey.restrictions.read_only_paths, *_OWN_CODE_PATHS])
        self._protect_paths(  # An import trusts cached bytecode without reading its source.
            Path(cache_from_source(path))
            for path in self.protected_paths[:]
            if path.suffix == ".py"
        )
        self._protect_repositories(placeholders)
        self._mount_git_wrapper()
        self._protect_paths(find_hard_links(survey.root, self.protected_paths))

    def create_guard_rules(self, *, is_trial: bool) -> GuardRules:
        """Call it after the last mount. A trial cannot write through a hard link."""
        roots = [] if is_trial else self.audit.writable_roots
        return GuardRules(self._stage_file(b""), self.table, roots)

    def _mount_roots(self, workspace_overlay: Sequence[str]) -> None:
        survey = self._survey
        read_only_paths = list(map(resolve_real_path, survey.restrictions.read_only_paths))
        for root in filter(None, (survey.root, survey.external_git_directory)):
            is_writable = survey.restrictions.is_directory_writable and not any(
                map(root.is_relative_to, read_only_paths)
            )
            if is_writable and workspace_overlay and root == survey.root:
                self.table.add_mount(root, "writable", workspace_overlay)
            else:
                self.table.bind_path(root, is_writable=is_writable and not workspace_overlay)
            if is_writable:
                self.audit.writable_roots.append(root)

    def _can_expose(self, path: Path) -> bool:
        """Return whether `path` is visible, or a toolchain that no command has redirected."""
        survey = self._survey
        if not path.exists() or self.table.is_visible(target := resolve_real_path(path)):
            return path.exists()
        in_workspace = path.is_relative_to(survey.root) or target.is_relative_to(survey.root)
        return not (
            (in_workspace and not survey.home.is_relative_to(survey.root))
            or (path.is_symlink() and self.table.get_access(path.parent) == "writable")
            or any(
                path.is_relative_to(target) for path in (survey.home, Path("/tmp"), Path("/run"))
            )
            or any(
                map(target.is_relative_to, map(resolve_real_path, survey.restrictions.hidden_paths))
            )
        )

    def _mount_git_identity(self) -> None:
        entries = remove_credentials(self._global_config)
        config = self._stage_file(format_config(entries))
        path = self._survey.home / ".gitconfig"
        if self.table.is_visible(self._survey.home) or self._survey.home == Path("/"):
            path = _GLOBAL_CONFIG_PATH
            self.variables["GIT_CONFIG_GLOBAL"] = str(path)
        self.table.add_mount(path, "hidden", ["--ro-bind", str(config), str(path)])
        for key, value in entries:
            file = repositories.expand_home(value)
            is_file_key = key in _GLOBAL_FILE_KEYS or key == "core.hookspath"
            if is_file_key and file.is_absolute() and self._can_expose(file):
                host_mounts.expose_path(self.table, file)

    def _mount_git_wrapper(self) -> None:
        blob_ids = [*history.blob_ids for history in self._survey.histories]
        search_path = self.variables.get("PATH", os.defpath)
        if not (blob_ids and (git := shutil.which("git", path=search_path))):
            return
        script = self._stage_file(os.fsencode(build_wrapper_script(git, blob_ids)))
        script.chmod(0o500)
        self.table.add_mount(WRAPPER_PATH, "hidden", ["--ro-bind", str(script), str(WRAPPER_PATH)])
        self.variables["PATH"] = f"{WRAPPER_PATH.parent}:{search_path}"

    def _mount_caches(self, has_overlays: bool) -> None:
        home, table = self._survey.home, self.table
        for name in host_mounts.WRITABLE_HOME_DIRECTORIES:
            # In a visible home directory, a mount point must not be created.
            can_mount = not table.is_visible(home) or (home / name).is_dir()
            if can_mount and not (table.is_visible(home / name) or (home / name).is_symlink()):
                table.add_tmpfs(home / name, is_writable=True)
        for path in host_mounts.iter_cache_paths(home, self.variables):
            if not (path.is_dir() and self._can_expose(path)):
                continue
            table.copy_symlink(path)
            if table.is_visible(target := resolve_real_path(path)):
                continue
            if has_overlays and host_mounts.can_be_overlaid(target):
                table.add_mount(target, "readable", self._build_cache_overlay(target))
            else:
                table.bind_path(target)
            host_mounts.hide_top_level_secrets(table, target)
            self._remove_credential_lines(target / "config.toml")
            self._remove_credential_lines(target / "config")

    def _build_cache_overlay(self, cache: Path) -> list[str]:
        """Keep the downloads of a command with network access for the workspace's later ones."""
        digest = hashlib.sha256(os.fsencode(f"{self._survey.root}\0{cache}")).hexdigest()
        downloads = self._private_directory / digest
        arguments = ["--overlay-src", str(cache)]
        if self._survey.restrictions.has_network:
            downloads.mkdir(exist_ok=True)
            work_directory = tempfile.mkdtemp(dir=self._staging_directory)
            return [*arguments, "--overlay", str(downloads), work_directory, str(cache)]
        if downloads.exists():
            arguments += ["--overlay-src", str(downloads)]
        return [*arguments, "--tmp-overlay", str(cache)]

    def _remove_credential_lines(self, file: Path) -> None:
        with suppress(OSError):
            lines, masker = os.fsdecode(file.read_bytes()).splitlines(keepends=True), Masker()
            safe_lines = [
                line for line in lines if not is_credential(*line.partition("=")[::2], masker)
            ]
            if safe_lines != lines:
                copy = self._stage_file(os.fsencode("".join(safe_lines)))
                self.table.replace_path(resolve_real_path(file), copy)

    def _protect_repositories(self, placeholders: Placeholders) -> None:
        survey, table = self._survey, self.table
        names_by_directory: dict[Path, list[str]] = {}
        for directory, names in survey.hidden_names.items():
            common_directory = repositories.get_common_directory(directory)
            names_by_directory.setdefault(common_directory, []).extend(names)
        for directory in filter(table.is_visible, dict.fromkeys(survey.scan.git_directories)):
            names = names_by_directory.get(directory, [])
            if table.get_access(directory) == "writable" and not (directory / "commondir").exists():
                for name in ("config", "hooks", *(["info"] if names else [])):
                    self._stack.enter_context(
                        placeholders.hold_path(directory / name, is_directory=name != "config")
                    )
            table.pin_ancestors(directory / "HEAD")
            self._protect_paths(repositories.iter_control_paths(directory, survey.git))
            self._replace_repository_config(directory, names)
        for tree in survey.scan.working_trees:
            if not (entry := tree / ".git").is_dir(follow_symlinks=False):
                if entry.is_dir():
                    self._record_symlinks(entry)
                else:
                    self._protect_paths([entry])
            self._protect_paths(
                repositories.iter_configured_hook_paths(tree, survey.git, self._global_config)
            )

    def _replace_repository_config(self, directory: Path, hidden_names: Sequence[str]) -> None:
        for name in repositories.CONFIG_NAMES:
            file = resolve_real_path(directory / name)
            original = self._survey.git.read_config(file) or []
            entries = remove_credentials(original)
            if hidden_names and name == "config":
                entries += hidden_files.FILTER_CONFIG
            if entries != original and file.is_file():
                self.table.replace_path(file, self._stage_file(format_config(entries)))
        info = resolve_real_path(directory / "info")
        if hidden_names and info.is_dir() and self.table.is_visible(info):
            hidden_files.mount_git_info(self.table, info, hidden_names, self._staging_directory)

    def _protect_paths(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._record_symlinks(path)
            if self.table.get_access(target := resolve_real_path(path)) != "writable":
                continue
            self.protected_paths.append(target)
            if target.exists():
                self.table.bind_path(target)
            elif not os.path.lexists(target):
                self.table.pin_ancestors(target)
                self.audit.missing_paths.add(target)

    def _record_symlinks(self, path: Path) -> None:
        """Have the audit restore each writable link that the resolution of `path` follows."""
        pending, visited = [path], set()
        while pending:
            current = pending.pop()
            for component in filter(os.path.islink, (current, *current.parents)):
                if (link := resolve_real_path(component.parent) / component.name) in visited:
                    continue
                visited.add(link)
                pending.append(link.parent / (target := link.readlink()))
                if self.table.get_access(link) == "writable":
                    self.table.pin_ancestors(link)
                    self.audit.symlink_targets[link] = target

    def _stage_file(self, content: bytes) -> Path:
        with tempfile.NamedTemporaryFile(dir=self._staging_directory, delete=False) as stream:
            stream.write(content)
        return Path(stream.name)
