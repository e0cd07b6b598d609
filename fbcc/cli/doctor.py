"""`fbcc doctor`."""

from fbcc.basics.errors import RunFailed
from fbcc.cli.console import Output
from fbcc.config.keys import Flat
from fbcc.runs.doctor import examine
from fbcc.storage.workspace import Workspace


def run(preset: str, overrides: Flat, workspace_folder: str, output: Output) -> None:
    checks = examine(preset, overrides, Workspace.locate(workspace_folder))
    lines = []
    for check in checks:
        lines.append(f"{'ok' if check.ok else 'FAILED':7}{check.name}: {check.detail}")
        if not check.ok:
            lines.append(f"       Fix: {check.fix}")
    failed = [check.name for check in checks if not check.ok]
    output.print_result({"ok": not failed, "checks": [check._asdict() for check in checks]}, "\n".join(lines))
    if failed:
        raise RunFailed(f"these checks failed: {', '.join(failed)}")
