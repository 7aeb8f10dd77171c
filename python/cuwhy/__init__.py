"""Finds the `cuwhy` program that came with this package, and adds `%%cuwhy` to IPython."""

from __future__ import annotations

from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell


def executable() -> Path:
    """The one from this package's own wheel, whatever is on `PATH`."""
    installed = distribution("cuwhy").files or []
    places = [Path(file.locate()) for file in installed if file.parts[-2:] == ("bin", "cuwhy")]
    # `pip install --target` moves it here, and does not correct its list of files.
    places.insert(0, Path(__file__).parent.parent / "bin" / "cuwhy")
    for place in places:
        if place.is_file():
            return place
    raise FileNotFoundError("the program `cuwhy` is missing from its package; install that again")


def load_ipython_extension(shell: InteractiveShell) -> None:
    from cuwhy.notebook import run_cell

    shell.register_magic_function(run_cell, magic_kind="cell", magic_name="cuwhy")
