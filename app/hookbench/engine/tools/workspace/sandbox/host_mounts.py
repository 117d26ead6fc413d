"""What a command sees outside its workspace: the system, toolchains and package caches."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from hookbench.engine.tools.workspace.path_access import resolve_real_path
from hookbench.engine.tools.workspace.sandbox.mounts import MountTable
from hookbench.engine.utils.secret_files import HOME_SECRET_PATHS, is_secret_file

_SYSTEM_PATHS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/sys"),
    *("/nix/store", "/gnu/store", "/snap", "/run/current-system", "/home/linuxbrew"),
    *("/var/lib/dpkg", "/var/lib/rpm", "/var/lib/texmf", "/var/cache/fontconfig"),
    "/etc/resolv.conf",  # Often a symbolic link into /run.
)
_CERTIFICATE_DIRECTORIES = ("/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/ca-certificates")
_HOME_TOOLCHAINS = (
    *(".local/bin", ".local/lib", ".local/include", ".local/pipx", ".pyenv", ".virtualenvs"),
    *(".rustup", ".nvm", ".volta", ".fnm", ".nodenv", ".npm-global", ".deno", ".asdf", ".rbenv"),
    *(".rvm", ".gem", ".sdkman", ".jdks", ".dotnet", ".ghcup", ".opam", ".nix-profile", "sdk"),
    *(".conda/envs", "miniconda3", "anaconda3", "miniforge3", "micromamba", ".tool-versions"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/share/fnm"),
    *(".local/share/mise", ".local/share/virtualenvs", ".local/share/pypoetry", ".local/share/gem"),
    *(".cache/pypoetry/virtualenvs", ".cache/ms-playwright", ".cache/huggingface/hub"),
    *(".config/git/ignore", ".config/git/attributes"),
)
_HOME_CACHES = (
    *(".cargo", ".npm", "go/pkg", ".m2", ".gradle", ".nuget/packages", ".bun", ".yarn/berry"),
    *(".cache/pip", ".cache/uv", ".cache/go-build", ".cache/yarn", ".cache/node", ".cache/pnpm"),
    *(".cache/node-gyp", ".cache/deno", ".cache/pre-commit", ".local/share/pnpm"),
)
WRITABLE_HOME_DIRECTORIES = (".cache", ".cargo", ".npm", "go", ".m2", ".gradle")
"""Tools fail if they cannot create these."""
_TOOLCHAIN_VARIABLES = (
    *("RUSTUP_HOME", "PYENV_ROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "NVM_DIR", "VOLTA_HOME"),
    *("JAVA_HOME", "GOROOT", "DOTNET_ROOT", "ANDROID_HOME", "ASDF_DATA_DIR"),
)
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO"),
)
_CACHE_VARIABLES = ("CARGO_HOME", "GOMODCACHE", "GOCACHE", "GRADLE_USER_HOME", "UV_CACHE_DIR")
_PREFIX_ENTRIES = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")


def mount_system(table: MountTable) -> None:
    for path in map(Path, _SYSTEM_PATHS):
        expose_path(table, path)
    table.add_mount(Path("/dev"), "private", ["--dev", "/dev"])
    table.add_mount(Path("/proc"), "private", ["--proc", "/proc"])
    for directory in ("/tmp", "/var/tmp"):
        table.add_tmpfs(Path(directory), is_writable=True)


def expose_path(table: MountTable, path: Path) -> bool:
    """Make `path` readable if it exists, and return whether that took a new mount."""
    if not path.exists():
        return False
    table.copy_symlink(path)
    if table.is_visible(target := resolve_real_path(path)):
        return False
    table.bind_path(target)
    return True


def iter_toolchain_paths(home: Path, root: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield candidates, parents first. `root` is the directory in which the command runs."""
    yield from (home / name for name in _HOME_TOOLCHAINS)
    yield from _iter_variable_paths(variables, *_TOOLCHAIN_VARIABLES, *_CERTIFICATE_VARIABLES)
    for directory in _iter_variable_paths(variables, "PATH"):
        yield directory
        if directory.name == "bin" and directory.parent != home:
            yield from (directory.parent / name for name in _PREFIX_ENTRIES)
            yield from _iter_interpreter_paths(directory)
    for name in (".venv", "venv"):
        yield from _iter_interpreter_paths(root / name / "bin")


def iter_cache_paths(home: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield the directories that package managers must be able to write."""
    yield from (home / name for name in _HOME_CACHES)
    yield from _iter_variable_paths(variables, *_CACHE_VARIABLES)


def can_be_overlaid(directory: Path) -> bool:
    """In a user namespace, a directory with mounts below it cannot be a lower layer."""
    prefix = b" " + os.fsencode(directory).replace(b" ", rb"\040") + b"/"
    return os.access(directory, os.R_OK) and prefix not in Path("/proc/self/mounts").read_bytes()


def hide_host_secrets(table: MountTable, home: Path, variables: Mapping[str, str]) -> None:
    """Hide the credentials and sockets inside the paths that `table` shows."""
    certificates = set(_iter_variable_paths(variables, *_CERTIFICATE_VARIABLES))
    paths = [*_find_system_secrets(), *(home / name for name in HOME_SECRET_PATHS)]
    for cargo_home in _iter_variable_paths(variables, "CARGO_HOME"):
        paths += [cargo_home / "credentials", cargo_home / "credentials.toml"]
    for gradle_home in _iter_variable_paths(variables, "GRADLE_USER_HOME"):
        paths.append(gradle_home / "gradle.properties")
    for path in paths:
        if path not in certificates:
            table.hide_path(path)
    with suppress(OSError), Path("/proc/net/unix").open(errors="surrogateescape") as sockets:
        for address in {line.rstrip("\n").split(maxsplit=7)[-1] for line in sockets}:
            if address.startswith("/") and Path(address).is_socket():
                table.hide_path(Path(address))


def hide_top_level_secrets(table: MountTable, directory: Path) -> None:
    """A toolchain is too large to scan, and its packages contain test keys that are public."""
    with suppress(OSError):
        for entry in list(os.scandir(directory)):
            if is_secret_file(entry.path) if entry.is_file() else Path(entry.path).is_socket():
                table.hide_path(Path(entry.path))


def _iter_variable_paths(variables: Mapping[str, str], *names: str) -> Iterator[Path]:
    for name in names:
        yield from map(Path, filter(os.path.isabs, variables.get(name, "").split(os.pathsep)))


def _iter_interpreter_paths(bin_directory: Path) -> Iterator[Path]:
    """Yield the parts of the Python installation that a virtual environment links to."""
    if not (link := bin_directory / "python").is_symlink():
        return
    interpreter = resolve_real_path(link)
    prefix = interpreter.parent.parent
    # A command can create the link, so it must not expose an arbitrary directory.
    if interpreter.name.startswith(("python", "pypy")) and any(prefix.glob("lib*/py*/os.py")):
        yield from (prefix / name for name in _PREFIX_ENTRIES)
        while link.is_symlink() and link.exists():
            yield (link := link.parent / link.readlink())


@cache
def _find_system_secrets() -> list[Path]:
    """Return the secret files in /etc, and the entries that not every user can read."""
    secrets, pending = [Path("/etc/environment")], ["/etc"]
    while pending:
        with suppress(OSError):
            for entry in list(os.scandir(pending.pop())):
                if entry.is_symlink() or entry.path in _CERTIFICATE_DIRECTORIES:
                    continue
                if not entry.stat().st_mode & stat.S_IROTH:
                    if os.access(entry.path, os.R_OK):
                        secrets.append(Path(entry.path))
                elif entry.is_dir():
                    pending.append(entry.path)
                elif is_secret_file(entry.path):
                    secrets.append(Path(entry.path))
    return secrets
