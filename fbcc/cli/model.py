"""`fbcc model ...`. As in the other commands, each imports its work only when it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbcc.basics.wording import format_count, format_percent
from fbcc.cli.console import Output, command_context, format_table
from fbcc.cli.options import DEFAULT_WORKSPACE, Images, Json, ModelFolder, SkipDamaged, WorkspaceFolder, parse_settings

if TYPE_CHECKING:
    from fbcc.model.model import Model

commands = typer.Typer(help="Look into a model, name and correct its clusters, and ship it.", no_args_is_help=True)

Plugins = Annotated[list[str] | None, typer.Argument(metavar="plugins=[FILE.py]", help="Code that the model needs.")]
Cluster = Annotated[str, typer.Argument(metavar="CLUSTER", help="Its number or its name.")]
Clusters = Annotated[list[str], typer.Argument(metavar="CLUSTER...", help="Numbers or names.")]


@contextmanager
def _model_command(model: ModelFolder, words: list[str] | None, as_json: bool) -> Iterator[tuple[Path, Output]]:
    """Set up a command: load the plug-ins that `words` name, and yield the model's folder and the output."""
    with command_context(as_json) as output:
        from fbcc.config import keys, plugins
        from fbcc.storage.files import to_path

        settings = parse_settings(words)
        keys.require_known(settings, ["plugins"])
        plugins.load(settings.get("plugins"))
        yield to_path(model), output


def _load_model(folder: Path) -> "Model":
    from fbcc.model.folder import load

    return load(folder)


def _apply_change(folder: Path, output: Output, change: Callable[["Model"], "Model"]) -> None:
    """Change the model in `folder` under its lock, save it, and print what was done."""
    from fbcc.model.folder import load_locked, save

    with load_locked(folder) as model:
        changed = change(model)
        if changed is model:
            return output.print_result(model.summary(), f"{folder} is unchanged.")
        save(changed, folder)
    last = changed.history[-1]
    clusters = format_count(len(changed.table.clusters), "cluster")
    output.print_result(changed.summary(), f"{last.verb}: {last.detail}\nThe model has {clusters}.")


def _split_plugin_words(words: list[str]) -> tuple[list[str], list[str]]:
    """Separate the words that name clusters from those that name plug-ins."""
    plugin_words = [word for word in words if word.startswith("plugins=")]
    return [word for word in words if word not in plugin_words], plugin_words


def _describe_model(folder: Path, summary: dict[str, Any]) -> str:
    rows = [("name", "cluster", "images", "task")]
    for cluster in summary["clusters"]:
        images = "-" if cluster["images"] is None else cluster["images"]
        rows.append((cluster["name"] or "-", cluster["cluster"], images, cluster["task"]))
    history = []
    for change in summary["history"]:
        undone = " (undone)" if change["undone"] else ""
        history.append(f"{change['time']}  {change['verb']}: {change['detail']}{undone}")
    tasks = format_count(summary["tasks"], "task")
    heading = f"{folder}: the method {summary['method']}, {tasks}, {summary['parameters']:,} parameters"
    return "\n\n".join([heading, format_table(rows), "\n".join(history)]).rstrip()


@commands.command()
def info(
    model: ModelFolder, words: Plugins = None, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, json: Json = False
) -> None:
    """List the clusters, and what was done to the model."""
    with _model_command(model, words, json) as (folder, output):
        summary = _load_model(folder).summary()
        output.print_result(summary, _describe_model(folder, summary))


@commands.command()
def name(
    model: ModelFolder,
    cluster: Cluster,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    words: Plugins = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Give a cluster a name. An empty one takes its name away."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, lambda old: operations.name(old, cluster, name))


@commands.command()
def merge(
    model: ModelFolder, clusters: Clusters, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, json: Json = False
) -> None:
    """Make several clusters one, under the first's number."""
    clusters, words = _split_plugin_words(clusters)
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, lambda old: operations.merge(old, clusters))


@commands.command()
def drop(
    model: ModelFolder, clusters: Clusters, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, json: Json = False
) -> None:
    """Remove clusters. Their images then go to the next likeliest, or are unfamiliar."""
    clusters, words = _split_plugin_words(clusters)
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, lambda old: operations.drop(old, clusters))


@commands.command()
def split(
    model: ModelFolder,
    cluster: Cluster,
    words: Plugins = None,
    into: Annotated[int, typer.Option(metavar="K", help="The number of pieces.")] = 2,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Divide a cluster. The largest piece keeps its number and name."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, lambda old: operations.split(old, cluster, into))


@commands.command()
def regroup(
    model: ModelFolder,
    words: Plugins = None,
    clusters: Annotated[int | None, typer.Option(metavar="K", help="Their number. Default: it is found.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Group all that was learned afresh. Clusters that you named, merged, split or corrected stay."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, lambda old: operations.regroup(old, clusters))


@commands.command()
def correct(
    model: ModelFolder,
    fixes: Annotated[Path, typer.Argument(metavar="FIXES.csv", help="With the columns path and name.")],
    words: Plugins = None,
    embeddings: Annotated[Path | None, typer.Option(metavar="FILE.npy", help="Whose rows the paths count.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Learn from a few images and their right names. A new name makes a new cluster."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import corrections
        from fbcc.photos.curation.corrections_file import read_corrections

        _apply_change(folder, output, lambda old: corrections.correct(old, read_corrections(old, fixes, embeddings)))


@commands.command()
def apply(
    model: ModelFolder,
    file: Annotated[Path, typer.Argument(metavar="EDITS.json", help="As a gallery saved it.")],
    words: Plugins = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Make the edits that were saved from a gallery, as one change."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import edits

        _apply_change(folder, output, lambda old: edits.apply(old, file))


@commands.command()
def undo(
    model: ModelFolder, words: Plugins = None, workspace: WorkspaceFolder = DEFAULT_WORKSPACE, json: Json = False
) -> None:
    """Take back the last change, a `learn` included."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _apply_change(folder, output, operations.undo)


@commands.command()
def evaluate(
    model: ModelFolder,
    images: Images,
    words: Plugins = None,
    skip_damaged: SkipDamaged = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Score the model. Class folders give its accuracy, and any other images the label-free score."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.evaluation import SCORE_NAMES, evaluate_model

        result = evaluate_model(_load_model(folder), images, skip_damaged=skip_damaged)
        scores = [(name, format_percent(result[name])) for name in SCORE_NAMES if result[name] is not None]
        text = format_table([("images", result["images"]), *scores])
        rows = [(row["class"], row["images"], row["cluster"], format_percent(row["acc"])) for row in result["classes"]]
        if rows:
            text = format_table([("class", "images", "mostly in cluster", "acc"), *rows]) + "\n\n" + text
        output.print_result(result, text)


@commands.command()
def export(
    model: ModelFolder,
    file: Annotated[str, typer.Argument(metavar="FILE.onnx")],
    words: Plugins = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Write the model as ONNX. The file holds its preprocessing and its clusters' names too."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.shipping import onnx_export
        from fbcc.storage import outputs, to_path

        target = to_path(file)
        outputs.require_safe([target], folder)
        exported = onnx_export.export_onnx(_load_model(folder), target)
        output_names = ", ".join(exported["outputs"])
        output.print_result(exported, f"Wrote {target}. It takes {exported['input']}, and gives {output_names}.")


@commands.command()
def serve(
    model: ModelFolder,
    words: Plugins = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in. There is no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_megabytes: Annotated[float, typer.Option(min=0.001, help="Of one request.")] = 32,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Answer POST /predict and GET /health over HTTP."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.photos.shipping import server

        def announce(url: str) -> None:
            output.print_result({"url": url}, f"Serving at {url}. Try: curl --data-binary @photo.jpg {url}/predict")

        server.serve(folder, host, port, int(max_megabytes * 1e6), announce)


@commands.command()
def register(
    model: ModelFolder,
    words: Plugins = None,
    name: Annotated[str | None, typer.Option(help="In the registry. Default: the folder's name.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Add the model to MLflow's registry. It becomes the newest version and the champion of its name."""
    with _model_command(model, words, json) as (folder, output):
        from fbcc.storage.workspace import Workspace
        from fbcc.tracking import registry

        entry = registry.register_user_model(Workspace.locate(workspace), name or folder.name, _load_model(folder))
        output.print_result(entry, f"Registered version {entry['version']} of {entry['name']}, as {entry['uri']}")
