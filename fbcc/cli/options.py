"""The options that the main commands share with those of `fbcc model`."""

from pathlib import Path
from typing import Annotated, Any

import typer

ModelFolder = Annotated[str, typer.Argument(metavar="MODEL", help="The model's folder.")]
Images = Annotated[Path, typer.Argument(metavar="IMAGES", help="A folder, file, pattern, .zip, .txt list or .npy.")]
WorkspaceFolder = Annotated[
    str,
    typer.Option("--workspace", envvar="FBCC_WORKSPACE", metavar="DIR", help="Where results go: a folder or s3://."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
SkipDamaged = Annotated[bool, typer.Option("--skip-damaged", help="Leave out files or embeddings that cannot be read.")]
DEFAULT_WORKSPACE = "fbcc-runs"


def parse_settings(words: list[str] | None) -> dict[str, Any]:
    from fbcc.config.reading import parse_overrides

    return parse_overrides(words or [])
