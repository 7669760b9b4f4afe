#!/usr/bin/env python3
"""Parses the sources named on standard input as a build directory would compile them, and writes nothing.

parse_sources.py BUILD_DIRECTORY <SOURCES
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def parses(entry: dict[str, str]) -> bool:
    return subprocess.run(entry["command"] + " -fsyntax-only", shell=True, cwd=entry["directory"]).returncode == 0


def main() -> int:
    entries = {entry["file"]: entry for entry in json.loads(Path(sys.argv[1], "compile_commands.json").read_bytes())}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(parses, [entries[source] for source in sys.stdin.read().splitlines()])).count(False) > 0


if __name__ == "__main__":
    sys.exit(main())
