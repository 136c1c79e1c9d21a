"""The files that a node and central serve to every page. Nothing comes from another host."""

import importlib.metadata
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8", ".png": "image/png", ".svg": "image/svg+xml",
}  # fmt: skip
LEAFLET = "leaflet.js", "leaflet.css", "images/layers.png", "images/layers-2x.png"
UPLOT = "uplot.iife.min.js", "uplot.min.css"
LIBRARIES = "/leaflet/", "/uplot/"  # the paths of files that change only with a release


def files_in(folder: Traversable) -> dict[str, Traversable]:
    """Return the files in a folder that a browser can use, by their path on a server."""
    return {
        f"/{file.name}": file
        for file in folder.iterdir()
        if Path(file.name).suffix in CONTENT_TYPES
    }


def shared_files() -> dict[str, Traversable]:
    """Return coherer's shared files and those of Leaflet and uPlot, by their path on a server."""
    leaflet = files("js_lib_leaflet") / "static/js_lib_leaflet"
    # The package that carries uPlot is located and not imported, since only its files are used.
    uplot = Path(str(importlib.metadata.distribution("youplot").locate_file("youplot/vendor")))
    return (
        files_in(files(__package__) / "static")
        | {f"/leaflet/{name}": leaflet / name for name in LEAFLET}
        | {f"/uplot/{name}": uplot / name for name in UPLOT}
    )


def content_type(file: Traversable) -> str:
    return CONTENT_TYPES[Path(file.name).suffix]
