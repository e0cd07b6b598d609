"""Storing a plan, and making configs from it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.config import plugins, schema
from fbcc.config.keys import Flat, require_known
from fbcc.config.layers import apply_method_defaults, merge_layers
from fbcc.config.plan import Plan
from fbcc.methods.registry import BUILT_IN_METHODS
from fbcc.migrations.plans import RecoveredPlan, upgrade_plan
from fbcc.runs.config import Config, list_known_settings, make_config
from fbcc.runs.identity import has_begun, is_half_removed

PLAN_FILE = "plan.json"


def validate_name(name: Any) -> str | None:
    """Validate the setting `name` on its own, because the plan in its folder decides the other settings."""
    return schema.coerce(Config.model_fields["name"], "name", name)


def load(folder: Path | None) -> Plan:
    """Load the plan of the work in `folder`, or return an empty one if no work has begun there."""
    if folder is None or not has_begun(folder):
        return Plan()
    if is_half_removed(folder):
        raise BadInput(f"{folder.name} is half removed. Finish that with `fbcc rm`, or use another name")
    if not (folder / PLAN_FILE).exists():
        return RecoveredPlan(folder)
    return Plan(**storage.read_record(folder / PLAN_FILE, upgrade_plan))


def save(plan: Plan, folder: Path) -> None:
    """Store the plan. Call this before the folder's identity is written, because work that has begun keeps its plan."""
    if not has_begun(folder):
        storage.write_record(folder / PLAN_FILE, asdict(plan))


def configure(plan: Plan, *layers: Flat) -> Config:
    """Make a config from these layers, with the plan's defaults in place of today's."""
    settings = plan.normalise(merge_layers(*layers))
    changed = plan.find_changed_defaults(_collect_defaults())
    if changed:
        require_known(settings, list_known_settings())
        method = settings.get("method.name") or make_config(settings).method.name
        settings = apply_method_defaults(changed | {"method.name": method}) | apply_method_defaults(settings)
    config = make_config(settings)
    return config if plan.is_legacy else config.with_whole_patches()


def make_explicit(plan: Plan, settings: Flat) -> Flat:
    """Return settings that give the same configs without the plan."""
    return plan.find_changed_defaults(_collect_defaults()) | plan.normalise(settings)


@plugins.cache_until_registry_changes
def _collect_defaults() -> Flat:
    """Return today's defaults. A built-in method's are under `methods.NAME.*`, and a plug-in's are part of its code."""
    defaults = {key: value for key, value in schema.defaults(Config).items() if not key.startswith("method.")}
    for name, (section, _) in BUILT_IN_METHODS.items():
        defaults |= schema.defaults(section, f"methods.{name}.")
    return defaults
