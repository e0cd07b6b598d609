"""The options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

Overrides = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to override.")]
Plugins = Annotated[list[str] | None, typer.Argument(metavar="plugins=[FILE.py]", help="Code that the model needs.")]
ModelFolder = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Images = Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder, file, pattern, .zip, .txt list or .npy.")]
WorkspaceFolder = Annotated[
    str,
    typer.Option("--workspace", envvar="FBCC_WORKSPACE", metavar="DIR", help="Where results go: a folder or s3://."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
GalleryFile = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also show each cluster's images.")]
SkipDamaged = Annotated[bool, typer.Option("--skip-damaged", help="Leave out files or embeddings that cannot be read.")]
Remember = Annotated[bool, typer.Option("--remember", help="Keep and reuse the images' embeddings in the workspace.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the runs, with their expected time and disk.")]
PricePerHour = Annotated[float | None, typer.Option(metavar="PRICE", help="Of all the machines, for a dry run's cost.")]
DEFAULT_WORKSPACE = "fbcc-runs"


def parse_settings(words: list[str] | None) -> dict[str, Any]:
    from fbcc.config.reading import parse_overrides

    return parse_overrides(words or [])


def load_plugins(words: list[str] | None) -> None:
    """Load the plug-ins that `words` name, for a command that takes no other setting."""
    from fbcc.config import keys, plugins

    settings = parse_settings(words)
    keys.require_known(settings, ["plugins"])
    plugins.load(settings.get("plugins"))


def split_image_arguments(first: Path, words: list[str] | None) -> tuple[list[Path], list[str]]:
    """Return all the images' paths, and the words that are settings. A shell turns one pattern into many words."""
    from fbcc.data.images import s3

    paths = [s3.parse_path(first)]
    settings = []
    for word in words or []:
        if os.path.lexists(word) or ("=" not in word and ("/" in word or "*" in word)):
            paths.append(s3.parse_path(word))
        else:
            settings.append(word)
    return paths, settings
