"""Set up a virtual environment in .venv, then run the demo or the tests.

python3 run.py demo
python3 run.py test [pytest's options]
python3 run.py setup    # Install every development tool, and run nothing.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": (".", ["docs/demo.py"]),
    "test": (".[test]", ["-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "4"]),
    "setup": (".[dev]", ["--version"]),
}


def main() -> int:
    """Install what the task needs, and run it."""
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("p2l_sklearn needs Python 3.11 or later.")
    requirement, command = TASKS[sys.argv[1]]
    print(f"Installing {requirement} into .venv ...", flush=True)
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
    install = ["-m", "pip", "install", "-q", "-c", "constraints.txt", "-e", requirement]
    return subprocess.call([PYTHON, *install], cwd=ROOT) or subprocess.call(
        [PYTHON, *command, *sys.argv[2:]], cwd=ROOT
    )


if __name__ == "__main__":
    sys.exit(main())
