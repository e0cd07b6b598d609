"""Storing a plan, and making configs from it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.config import schema
from fbcc.config.keys import Flat, require_known
from fbcc.config.layers import chosen, layered
from fbcc.config.plan import Plan
from fbcc.methods.registry import BUILT_IN
from fbcc.migrations.plans import RecoveredPlan
from fbcc.runs.config import Config, known_settings, make_config
from fbcc.runs.identity import has_begun

PLAN = "plan.json"


def folder_name(name: Any) -> str | None:
    """The setting `name`, checked on its own, because the plan in its folder decides the other settings."""
    return schema.typed(Config.model_fields["name"], "name", name)


def load(folder: Path | None) -> Plan:
    """The plan of the work in `folder`, or an empty one if none has begun there."""
    if folder is None or not has_begun(folder):
        return Plan()
    if not (folder / PLAN).exists():
        return RecoveredPlan(folder)
    return Plan(**storage.read_record(folder / PLAN))


def save(plan: Plan, folder: Path) -> None:
    """Call this before the folder is claimed. Work that has begun keeps the plan that it has."""
    if not has_begun(folder):
        storage.write_record(folder / PLAN, asdict(plan))


def configure(plan: Plan, *layers: Flat) -> Config:
    """`make_config`, with the plan's defaults in place of today's."""
    written = plan.translated(layered(*layers))
    changed = plan.changed_defaults(_defaults())
    if not changed:
        return make_config(written)
    require_known(written, known_settings())
    method = written.get("method.name") or make_config(written).method.name
    return make_config(chosen(changed | {"method.name": method}) | chosen(written))


def spelled_out(plan: Plan, written: Flat) -> Flat:
    """Settings that give the same configs without the plan."""
    return plan.changed_defaults(_defaults()) | plan.translated(written)


def _defaults() -> Flat:
    """Each built-in method's are under `methods.NAME.*`. A plug-in's are part of its code."""
    defaults = {key: value for key, value in schema.defaults(Config).items() if not key.startswith("method.")}
    for name, (section, _) in BUILT_IN.items():
        defaults |= schema.defaults(section, f"methods.{name}.")
    return defaults
