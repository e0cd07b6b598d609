"""The options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

Words = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to override.")]
Plugins = Annotated[list[str] | None, typer.Argument(metavar="plugins=[FILE.py]", help="Code that the model needs.")]
ModelFolder = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Images = Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder, file, pattern, .zip, .txt list or .npy.")]
Place = Annotated[
    str,
    typer.Option("--workspace", envvar="FBCC_WORKSPACE", metavar="DIR", help="Where results go: a folder or s3://."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Gallery = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also show each cluster's images.")]
Skip = Annotated[bool, typer.Option("--skip-damaged", help="Leave out files or embeddings that cannot be read.")]
Remember = Annotated[bool, typer.Option("--remember", help="Keep and reuse the images' embeddings in the workspace.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the runs, with their expected time and disk.")]
Price = Annotated[float | None, typer.Option(metavar="PRICE", help="Of all the machines, for a dry run's cost.")]
WORKSPACE = "fbcc-runs"


def settings_in(words: list[str] | None) -> dict[str, Any]:
    from fbcc.config.reading import read_words

    return read_words(words or [])


def load_plugins(words: list[str] | None) -> None:
    """For a command that takes no other setting."""
    from fbcc.config import keys, plugins

    keys.require_known(settings := settings_in(words), ["plugins"])
    plugins.load(settings.get("plugins"))


def more_images(first: Path, words: list[str] | None) -> tuple[list[Path], list[str]]:
    """A shell turns one pattern into many words. Returns all the images' paths, and the words that are settings."""
    from fbcc.data.images import s3

    paths = [word for word in words or [] if os.path.lexists(word) or ("=" not in word and set(word) & set("/*"))]
    taken = set(paths)
    return [s3.path(first), *map(s3.path, paths)], [word for word in words or [] if word not in taken]
