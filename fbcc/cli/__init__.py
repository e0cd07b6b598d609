"""The commands and their options. Each imports its work only when it runs, so that --help is instant."""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import fbcc
from fbcc.basics.errors import RunFailed
from fbcc.cli.console import command_context, format_megabytes
from fbcc.cli.model import commands as model_commands
from fbcc.cli.options import DEFAULT_WORKSPACE, Images, Json, ModelFolder, SkipDamaged, WorkspaceFolder, parse_settings

log = logging.getLogger(__name__)

Overrides = Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings to override.")]
GalleryFile = Annotated[str | None, typer.Option(metavar="FILE.html", help="Also show each cluster's images.")]
Remember = Annotated[bool, typer.Option("--remember", help="Keep and reuse the images' embeddings in the workspace.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only list the runs, with their expected time and disk.")]
PricePerHour = Annotated[float | None, typer.Option(metavar="PRICE", help="Of all the machines, for a dry run's cost.")]

app = typer.Typer(
    help="Continual clustering: learn batches of unlabelled images one after another, and keep the old clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(model_commands, name="model")


def _split_image_arguments(first: Path, words: list[str] | None) -> tuple[list[Path], list[str]]:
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


def _print_version(requested: bool) -> None:
    if requested:
        print(f"fbcc {fbcc.__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def train(
    preset: Annotated[str, typer.Argument(metavar="PRESET|FILE", help="Such as digits or features, or a YAML file.")],
    words: Overrides = None,
    dry_run: DryRun = False,
    price_per_hour: PricePerHour = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Train one model through a sequence of tasks. The same name=NAME resumes it."""
    with command_context(json) as output:
        settings = parse_settings(words)
        from fbcc.cli.summaries import describe_forecast, describe_run

        result = fbcc.train(preset, settings, workspace=workspace, dry_run=dry_run, price_per_hour=price_per_hour)
        output.print_result(result, describe_forecast(result) if dry_run else describe_run(result))


@app.command()
def tune(
    search: Annotated[str, typer.Argument(metavar="SEARCH|FILE", help="Such as demo or features, or a YAML file.")],
    words: Overrides = None,
    dry_run: DryRun = False,
    price_per_hour: PricePerHour = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Search for the best settings. It confirms them on fresh seeds, and registers the winner."""
    with command_context(json) as output:
        settings = parse_settings(words)
        from fbcc.cli.summaries import describe_forecast, describe_search

        result = fbcc.tune(search, settings, workspace=workspace, dry_run=dry_run, price_per_hour=price_per_hour)
        output.print_result(result, describe_forecast(result) if dry_run else describe_search(result))


@app.command()
def ablate(
    study: Annotated[str, typer.Argument(metavar="STUDY|FILE", help="Such as components, or a YAML file.")],
    words: Overrides = None,
    dry_run: DryRun = False,
    price_per_hour: PricePerHour = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Run variants over several seeds, and report how they differ."""
    with command_context(json) as output:
        settings = parse_settings(words)
        from fbcc.cli.summaries import describe_forecast, describe_study

        result = fbcc.ablate(study, settings, workspace=workspace, dry_run=dry_run, price_per_hour=price_per_hour)
        output.print_result(result, describe_forecast(result) if dry_run else describe_study(result))


@app.command()
def status(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A run, search or study. Default: list them all.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow it until it ends.")] = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Show progress, the best so far, failures and the time left."""
    with command_context(json) as output:
        from fbcc.cli.status import run

        run(name, watch, workspace, output)


@app.command()
def inspect(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's name or folder, or a search for its winner.")],
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Say why a run scored as it did. It shows merged and split classes, empty clusters and forgetting."""
    with command_context(json) as output:
        from fbcc.cli.summaries import describe_inspection
        from fbcc.runs.inspection import command
        from fbcc.storage.workspace import Workspace

        findings, document = command.inspect(run, Workspace.locate(workspace))
        output.print_result(findings, describe_inspection(document, findings["page"]))


@app.command()
def rm(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Runs, searches or studies.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be deleted.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Delete work from the workspace and from MLflow."""
    with command_context(json) as output:
        from fbcc.cli.remove import run
        from fbcc.storage.workspace import Workspace

        run(names, Workspace.locate(workspace), output, dry_run=dry_run, asks=not yes)


@app.command()
def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be freed.")] = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Free the disk. It deletes the checkpoints and caches that finished work no longer needs."""
    with command_context(json) as output:
        from fbcc.runs.workspace import cleaning
        from fbcc.storage.workspace import Workspace

        located = Workspace.locate(workspace)
        removable = cleaning.list_spare(located)
        for item in removable:
            log.info("%12s  %s", format_megabytes(item.size), item.what)
            if dry_run:
                for path in item.sizes:
                    log.info("%16s%s", "", str(path).removeprefix(f"{located.root}/"))
        freed = removable if dry_run else [item for item in removable if cleaning.free(item)]
        size = sum(item.size for item in freed)
        items = [{"what": item.what, "bytes": item.size, "paths": list(map(str, item.sizes))} for item in freed]
        document = {"bytes": size, "freed": not dry_run, "items": items}
        output.print_result(document, f"{'Would free' if dry_run else 'Freed'} {format_megabytes(size)}.")


@app.command()
def best(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A search, or a registered model such as features.")],
    words: Annotated[list[str] | None, typer.Argument(metavar="KEY=VALUE", help="Settings for --within.")] = None,
    within: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Train to find the smallest that is at most this far behind.")
    ] = None,
    max_parameters: Annotated[float | None, typer.Option(metavar="N", help="The best that keeps at most N.")] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Print the settings of a search's winner. They make a file for `fbcc train`."""
    with command_context(json) as output:
        from fbcc.cli.best import run

        run(name, max_parameters, within, parse_settings(words), workspace, output)


@app.command()
def learn(
    model: ModelFolder,
    images: Images,
    words: Overrides = None,
    clusters: Annotated[
        str | None,
        typer.Option(metavar="K|auto", help="K clusters, all new. Default: auto, in which known kinds join theirs."),
    ] = None,
    new: Annotated[
        int | None, typer.Option(metavar="K", min=0, help="K kinds are new, and the rest are known.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: photos, or the model's own settings.")
    ] = None,
    gallery: GalleryFile = None,
    skip_damaged: SkipDamaged = False,
    remember: Remember = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Learn a batch of images as one task. It adds to the model, or starts one."""
    with command_context(json) as output:
        sources, words = _split_image_arguments(images, words)
        settings = parse_settings(words) | ({"data.skip_damaged": True} if skip_damaged else {})
        from fbcc.cli.learn import describe_learning, parse_cluster_options
        from fbcc.photos.learning.saved_model import learn_into_folder
        from fbcc.storage.files import to_path
        from fbcc.storage.workspace import Workspace

        summary = learn_into_folder(
            to_path(model),
            sources,
            parse_cluster_options(clusters, new),
            preset=preset,
            overrides=settings,
            workspace=Workspace.locate(workspace),
            gallery_file=to_path(gallery) if gallery else None,
            cache_embeddings=remember,
        )
        output.print_result(summary, describe_learning(summary))


@app.command()
def predict(
    model: ModelFolder,
    images: Images,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE", help="scale.workers=N, or plugins=[FILE.py].")
    ] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE.csv", help="Or FILE.parquet. Default: standard output.")
    ] = None,
    gallery: GalleryFile = None,
    sort_into: Annotated[
        str | None, typer.Option(metavar="DIR", help="Link the files into a folder for each cluster.")
    ] = None,
    copy: Annotated[bool, typer.Option("--copy", help="Sort copies instead of links.")] = False,
    fast: Annotated[
        bool, typer.Option("--fast", help="Use bfloat16 where it is faster. A few images may change cluster.")
    ] = False,
    skip_damaged: SkipDamaged = False,
    remember: Remember = False,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Give each image its cluster."""
    with command_context(json) as output:
        from fbcc.cli.predict import run
        from fbcc.photos.prediction.output_files import PredictionPaths
        from fbcc.storage.files import to_path
        from fbcc.storage.workspace import Workspace

        sources, words = _split_image_arguments(images, words)
        cache_workspace = Workspace.locate(workspace) if remember else None
        table, gallery_file, sorted_folder = (to_path(path) if path else None for path in (out, gallery, sort_into))
        files = PredictionPaths(to_path(model), sources, table, gallery_file, sorted_folder, copy)
        run(files, parse_settings(words), cache_workspace, output, skip_damaged=skip_damaged, fast=fast)


@app.command()
def doctor(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="PRESET KEY=VALUE", help="What to try. Default: digits.")
    ] = None,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Check a machine or a cluster. It tries storage, MLflow, the data, each device and several workers."""
    with command_context(json) as output:
        from fbcc.runs.doctor import examine
        from fbcc.storage.workspace import Workspace

        preset, *overrides = words if words and "=" not in words[0] else ["digits", *(words or [])]
        checks = examine(preset, parse_settings(overrides), Workspace.locate(workspace))
        lines = []
        for check in checks:
            lines.append(f"{'ok' if check.ok else 'FAILED':7}{check.name}: {check.detail}")
            if not check.ok:
                lines.append(f"       Fix: {check.fix}")
        failed = [check.name for check in checks if not check.ok]
        output.print_result({"ok": not failed, "checks": [check._asdict() for check in checks]}, "\n".join(lines))
        if failed:
            raise RunFailed(f"these checks failed: {', '.join(failed)}")


@app.command()
def bench(
    words: Overrides = None,
    rounds: Annotated[int, typer.Option(metavar="N", min=1, help="How often each side is timed.")] = 5,
    seconds: Annotated[float, typer.Option(min=0.001, max=3600, help="For how long, each time.")] = 5,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Time FBCC's training step beside a plain implementation."""
    with command_context(json) as output:
        from fbcc.cli.bench import run

        run(parse_settings(words), rounds, seconds, output)


@app.command()
def ui(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A search, study, run or experiment. Default: the latest.")
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 5000,
    workspace: WorkspaceFolder = DEFAULT_WORKSPACE,
    json: Json = False,
) -> None:
    """Serve the MLflow UI on this workspace."""
    with command_context(json) as output:
        from fbcc.storage.workspace import Workspace
        from fbcc.tracking.store import Store
        from fbcc.tracking.ui import HOST, make_runs_link, serve

        store = Store.for_workspace(Workspace.locate(workspace))  # As for writing: runs can be edited in the UI.
        if store.is_server:
            link = make_runs_link(store, str(store.address), name)
            return output.print_result({"url": link}, f"MLFLOW_TRACKING_URI already serves the UI: {link}")
        store.require_present()
        link = make_runs_link(store, f"http://{HOST}:{port}", name)
        with suppress(KeyboardInterrupt), serve(store, port) as server:
            output.print_result({"url": link}, f"Open {link}\nCtrl-C stops the server.")
            if output.file.isatty():
                typer.launch(link)
            raise RunFailed(f"the MLflow server stopped with status {server.wait()}")
