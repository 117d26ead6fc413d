"""The `git` on a sandbox's `PATH`, which refuses to print a stored version of a hidden file."""

import shlex
from collections.abc import Iterable
from pathlib import Path

WRAPPER_PATH = Path("/run/hookbench/bin/git")
_SCRIPT = r"""#!/bin/sh
names_hidden_blob() (
  while case $1 in
    -C) cd -- "${2:-.}" && shift ;;
    --git-dir) export GIT_DIR="$2"; shift ;;
    --git-dir=*) export GIT_DIR="${1#*=}" ;;
    -c | --work-tree | --namespace) shift ;;
    -*) ;;
    *) false ;;
  esac; do shift; done
  case $1 in show | cat-file | unpack-file) shift ;; *) exit 1 ;; esac
  for argument; do
    case $argument in -*) continue ;; esac
    id=$("$git" rev-parse -q --verify "$argument") || continue
    case " $blob_ids " in *" $id "*) exit 0 ;; esac
  done
  exit 1
)
git=@GIT@
blob_ids=@BLOB_IDS@
if names_hidden_blob "$@" 2> /dev/null; then
  echo 'git: the sandbox withholds the stored versions of secret and denied files.' >&2
  exit 1
fi
exec "$git" "$@"
"""


def build_wrapper_script(git_executable: str, blob_ids: Iterable[str]) -> str:
    script = _SCRIPT.replace("@BLOB_IDS@", shlex.quote(" ".join(blob_ids)))
    return script.replace("@GIT@", shlex.quote(git_executable))
