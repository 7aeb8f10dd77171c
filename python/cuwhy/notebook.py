"""The `%%cuwhy` cell."""

from __future__ import annotations

import html
import json
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from IPython.display import display

from cuwhy import executable

# In a process of its own, since one that has started the driver can't fork safely.
GPU_PROBE = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0) != 0)"
FRAME_STYLE = "width: 100%; height: 40em; border: 0; resize: vertical"


def has_gpu() -> bool:
    return subprocess.run([sys.executable, "-c", GPU_PROBE], capture_output=True, check=False).returncode == 0


def run_and_echo(command: list[str]) -> None:
    """A notebook shows only what goes through Python's own streams."""
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        output: Iterable[str] = process.stdout or []
        try:
            for line in output:
                print(line, end="", flush=True)
        except KeyboardInterrupt:
            # cuwhy then says where the program was.
            process.send_signal(signal.SIGINT)
            print("".join(output), end="")


def run_cell(line: str, cell: str) -> None:
    """Builds the cell's CUDA source and runs it under cuwhy, emulated if there is no GPU.

    %%cuwhy [OPTIONS] [-- ARGUMENTS]
    """
    words = shlex.split(line)
    divide = words.index("--") if "--" in words else len(words)
    options, arguments = words[:divide], words[divide + 1 :]
    if "--emulate" not in options and not has_gpu():
        options.append("--emulate")

    with tempfile.TemporaryDirectory() as folder:
        source, page, report = (Path(folder, name) for name in ["cell.cu", "report.html", "report.json"])
        # The empty line stands for `%%cuwhy`, so that the numbers are the cell's.
        source.write_text("\n" + cell, encoding="utf-8")
        own_options = ["--html", str(page), "--json", str(report), "--nvcc-args=-I."]
        run_and_echo([str(executable()), "run", *own_options, *options, "--", str(source), *arguments])
        if page.exists() and json.loads(report.read_bytes())["findings"]:
            text = html.escape(page.read_text(encoding="utf-8"))
            frame = f'<iframe title="cuwhy" sandbox="allow-scripts" style="{FRAME_STYLE}" srcdoc="{text}"></iframe>'
            display({"text/html": frame}, raw=True)
