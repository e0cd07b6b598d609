"""`fbcc model ...`. As in the other commands, each imports its work only when it runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbcc.basics.wording import so_many
from fbcc.cli.console import Output, command, percent, table
from fbcc.cli.options import WORKSPACE, Images, Json, ModelFolder, Place, Plugins, Skip, load_plugins

if TYPE_CHECKING:
    from fbcc.model.model import Model

commands = typer.Typer(help="Look into a model, name and correct its clusters, and ship it.", no_args_is_help=True)

Cluster = Annotated[str, typer.Argument(metavar="CLUSTER", help="Its number or its name.")]
Clusters = Annotated[list[str], typer.Argument(metavar="CLUSTER...", help="Numbers or names.")]


@contextmanager
def _about(model: ModelFolder, words: list[str] | None, as_json: bool) -> Iterator[tuple[Path, Output]]:
    with command(as_json) as output:
        from fbcc.storage.files import location

        load_plugins(words)
        yield location(model), output


def _load(folder: Path) -> "Model":
    from fbcc.model.folder import load

    return load(folder)


def _change(folder: Path, output: Output, change: Callable[["Model"], "Model"]) -> None:
    from fbcc.model.folder import held, save

    with held(folder) as model:
        changed = change(model)
        if changed is model:
            return output.result(model.summary(), f"{folder} is unchanged.")
        save(changed, folder)
    last, count = changed.history[-1], len(changed.table.clusters)
    output.result(changed.summary(), f"{last.verb}: {last.detail}\nThe model has {so_many(count, 'cluster')}.")


def _apart(words: list[str]) -> tuple[list[str], list[str]]:
    """The clusters, and the word that names plug-ins."""
    code = [word for word in words if word.startswith("plugins=")]
    return [word for word in words if word not in code], code


@commands.command()
def info(model: ModelFolder, words: Plugins = None, workspace: Place = WORKSPACE, json: Json = False) -> None:
    """List the clusters, and what was done to the model."""
    with _about(model, words, json) as (folder, output):
        about = _load(folder).summary()
        clusters = [
            (each["name"] or "-", each["cluster"], "-" if each["images"] is None else each["images"], each["task"])
            for each in about["clusters"]
        ]
        tasks = so_many(about["tasks"], "task")
        lines = [
            f"{folder}: the method {about['method']}, {tasks}, {about['parameters']:,} parameters\n",
            table([("name", "cluster", "images", "task"), *clusters]) + "\n",
            *(
                f"{each['time']}  {each['verb']}: {each['detail']}" + " (undone)" * each["undone"]
                for each in about["history"]
            ),
        ]
        output.result(about, "\n".join(lines).rstrip())


@commands.command()
def name(
    model: ModelFolder,
    cluster: Cluster,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    words: Plugins = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Give a cluster a name. An empty one takes its name away."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, lambda old: operations.name(old, cluster, name))


@commands.command()
def merge(model: ModelFolder, clusters: Clusters, workspace: Place = WORKSPACE, json: Json = False) -> None:
    """Make several clusters one, under the first's number."""
    clusters, words = _apart(clusters)
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, lambda old: operations.merge(old, clusters))


@commands.command()
def drop(model: ModelFolder, clusters: Clusters, workspace: Place = WORKSPACE, json: Json = False) -> None:
    """Remove clusters. Their images then go to the next likeliest, or are unfamiliar."""
    clusters, words = _apart(clusters)
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, lambda old: operations.drop(old, clusters))


@commands.command()
def split(
    model: ModelFolder,
    cluster: Cluster,
    words: Plugins = None,
    into: Annotated[int, typer.Option(metavar="K", help="The number of pieces.")] = 2,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Divide a cluster. The largest piece keeps its number and name."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, lambda old: operations.split(old, cluster, into))


@commands.command()
def regroup(
    model: ModelFolder,
    words: Plugins = None,
    clusters: Annotated[int | None, typer.Option(metavar="K", help="Their number. Default: it is found.")] = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Group all that was learned afresh. Clusters that you named, merged, split or corrected stay."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, lambda old: operations.regroup(old, clusters))


@commands.command()
def correct(
    model: ModelFolder,
    fixes: Annotated[Path, typer.Argument(metavar="FIXES.csv", help="With the columns path and name.")],
    words: Plugins = None,
    embeddings: Annotated[Path | None, typer.Option(metavar="FILE.npy", help="Whose rows the paths count.")] = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Learn from a few images and their right names. A new name makes a new cluster."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import corrections, fixes_file

        _change(folder, output, lambda old: corrections.correct(old, fixes_file.read_fixes(old, fixes, embeddings)))


@commands.command()
def apply(
    model: ModelFolder,
    file: Annotated[Path, typer.Argument(metavar="EDITS.json", help="As a gallery saved it.")],
    words: Plugins = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Make the edits that were saved from a gallery, as one change."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import edits

        _change(folder, output, lambda old: edits.apply(old, file))


@commands.command()
def undo(model: ModelFolder, words: Plugins = None, workspace: Place = WORKSPACE, json: Json = False) -> None:
    """Take back the last change, a `learn` included."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.curation import operations

        _change(folder, output, operations.undo)


@commands.command()
def evaluate(
    model: ModelFolder,
    images: Images,
    words: Plugins = None,
    skip_damaged: Skip = False,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Score the model. Class folders give its accuracy, and any other images the label-free score."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos import scoring

        found = scoring.evaluate(_load(folder), images, skip_damaged=skip_damaged)
        scores = [(name, percent(found[name])) for name in scoring.SCORES if found[name] is not None]
        classes = [(each["class"], each["images"], each["cluster"], percent(each["acc"])) for each in found["classes"]]
        by_class = table([("class", "images", "mostly in cluster", "acc"), *classes]) + "\n\n" if classes else ""
        output.result(found, by_class + table([("images", found["images"]), *scores]))


@commands.command()
def export(
    model: ModelFolder,
    file: Annotated[str, typer.Argument(metavar="FILE.onnx")],
    words: Plugins = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Write the model as ONNX. The file holds its preprocessing and its clusters' names too."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.shipping import onnx_file
        from fbcc.storage import location, outputs

        outputs.require_safe([target := location(file)], folder)
        about = onnx_file.export(_load(folder), target)
        output.result(about, f"Wrote {target}. It takes {about['input']}, and gives {', '.join(about['outputs'])}.")


@commands.command()
def serve(
    model: ModelFolder,
    words: Plugins = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in. There is no password.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    max_megabytes: Annotated[float, typer.Option(min=0.001, help="Of one request.")] = 32,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Answer POST /predict and GET /health over HTTP."""
    with _about(model, words, json) as (folder, output):
        from fbcc.photos.shipping import server

        def announce(url: str) -> None:
            output.result({"url": url}, f"Serving at {url}. Try: curl --data-binary @photo.jpg {url}/predict")

        server.serve(folder, host, port, int(max_megabytes * 1e6), announce)


@commands.command()
def register(
    model: ModelFolder,
    words: Plugins = None,
    name: Annotated[str | None, typer.Option(help="In the registry. Default: the folder's name.")] = None,
    workspace: Place = WORKSPACE,
    json: Json = False,
) -> None:
    """Add the model to MLflow's registry. It becomes the newest version and the champion of its name."""
    with _about(model, words, json) as (folder, output):
        from fbcc.storage.workspace import Workspace
        from fbcc.tracking import registry

        done = registry.register_user_model(Workspace.at(workspace), name or folder.name, _load(folder))
        output.result(done, f"Registered version {done['version']} of {done['name']}, as {done['uri']}")
