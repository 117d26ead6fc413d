"""The child process that runs llama.cpp, so that a crash in it does not end the application.

It reads one line of JSON, prints its URL, and serves until its standard input closes, which
happens whenever the parent exits or is killed.
"""

import json
import os
import sys
import threading


def main() -> None:
    config = json.loads(sys.stdin.readline())

    # By default, idle OpenMP threads spin, which is very slow when another program uses the CPU.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp

    # Start after the import: on Windows, loading a DLL can deadlock with a read of this pipe.
    stdin_watcher = threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True)
    stdin_watcher.start()

    params = xllamacpp.CommonParams()
    params.model.path = config["path"]
    params.n_ctx = config["window"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [config["key"]]
    params.ui = False
    params.cors_origins = ""
    params.cors_credentials = False
    params.endpoint_slots = False
    params.n_batch = 128  # Cancellation takes effect between batches.
    params.cache_ram_mib = 1024
    params.verbosity = 2  # Warnings and errors.
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    stdin_watcher.join()


if __name__ == "__main__":
    main()
