"""`fbcc doctor`."""

from fbcc.basics.errors import RunFailed
from fbcc.cli.console import Output
from fbcc.config.keys import Flat
from fbcc.runs.doctor import examine
from fbcc.storage.workspace import Workspace


def run(preset: str, overrides: Flat, place: str, output: Output) -> None:
    findings = examine(preset, overrides, Workspace.at(place))
    lines = [
        f"{'ok' if each.ok else 'FAILED':7}{each.name}: {each.detail}" + (f"\n       Fix: {each.fix}" * (not each.ok))
        for each in findings
    ]
    failed = [each.name for each in findings if not each.ok]
    output.result({"ok": not failed, "checks": [each._asdict() for each in findings]}, "\n".join(lines))
    if failed:
        raise RunFailed(f"these checks failed: {', '.join(failed)}")
