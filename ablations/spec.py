"""A study on one data set, ready to run. A study on several has one of these for each, called its *columns*."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fbcc.roots.tune.spec import Search

from fbcc.basics.errors import BadInput
from fbcc.config.keys import Flat
from fbcc.experiments.spec import Spec, require_none_shared
from fbcc.runs import checks
from fbcc.runs.archive import Archive
from fbcc.runs.config import Config
from fbcc.runs.key import RunKey
from fbcc.runs.streams import Streams


@dataclass(frozen=True)
class Variant:
    name: str
    """The name of its row, which is the same in every column."""
    full_name: str
    """A name that no variant of any column shares."""
    changes: Flat
    config: Config
    refusal: str | None
    """The reason why it cannot train on this data."""
    levels: dict[str, str]
    """The variant's value of each factor. The factors are the grid's settings, and `variant` if some are named."""
    key: RunKey
    computation: str
    """A digest that is equal for variants whose keys show that they must give the same runs."""
    point: Flat = field(default_factory=dict)
    """The values that the study's grid, and any grid of the variant's own, give to its settings."""
    search: Search | None = None
    """The search whose winner it is."""
    chosen: Flat = field(default_factory=dict)
    """The settings that the variant's search chose, once it has ended. `changes` include them."""

    @classmethod
    def from_changes(cls, name: str, changes: Flat, levels: Flat, study: Spec, streams: Streams) -> "Variant":
        try:
            require_none_shared(changes)
            config = study.config(study.plan.get_variant_layer(name) | changes)
        except BadInput as error:
            raise BadInput(f"in the variant {name}: {error}") from error
        tasks, refusal = streams.count_tasks(config), None
        try:
            checks.check_run(config, streams)
        except BadInput as error:
            refusal = str(error)
        key = study.make_key(config, streams)
        return cls(name, name, changes, config, refusal, levels, key, key.digest_prefix(tasks))

    @property
    def entry(self) -> str:
        """The variant's name under `variants` in the study's file, or nothing if there is only a grid."""
        return self.levels.get("variant", "")

    @property
    def settings(self) -> Flat:
        """The variant's resolved settings that can change a result, with the path of its data."""
        return self.key.settings | {"data.path": self.config.flat()["data.path"]}

    @property
    def label(self) -> str:
        """The variant's name in MLflow's table, which cuts ends off. So a long name puts the values first."""
        name = self.full_name
        words = [word.rpartition("=") for word in name.split()]
        keys = ", ".join(key for key, *_ in words if key)
        return f"{' '.join(value for *_, value in words)} ({keys})" if keys and len(name) > 12 else name


@dataclass(frozen=True)
class Study(Spec):
    seeds: list[int]
    variants: list[Variant]
    """The variants, with the reference first."""
    metrics: list[str]
    published: dict[str, dict[str, float]]
    """The paper's figures by variant and metric, as fractions."""
    departures: Flat
    """The settings in which the base differs from the preset, and so from what any published figure describes."""
    factors: dict[str, list[str]]
    """Each factor's levels, in the order written."""
    dataset: str | None = None
    """The name of its column, if the study has any."""
    has_own_base: bool = False
    """Whether it is an entry of `datasets`, and so may differ from the other columns in any setting."""
    tables: dict[str, list[str]] = field(default_factory=dict)
    """The names of the variants in each table of variants by data sets, by its title."""
    note: str | None = None
    builds_on: Sequence[str] = ()
    """The finished searches whose winners it runs."""
    put_back: dict[str, Flat] = field(default_factory=dict)
    """The changes that undo each setting that a search changed, in a study of its winner."""

    @property
    def has_overview(self) -> bool:
        """Whether the report opens with a table of variants by data sets."""
        return bool(self.dataset or self.tables)

    @property
    def varied(self) -> list[str]:
        """The settings that any variant changes."""
        return list(dict.fromkeys(key for variant in self.variants for key in variant.changes))

    @property
    def differing(self) -> dict[str, Flat]:
        """Each variant's values of the resolved settings in which any two variants differ, by its name."""
        settings = {variant.name: variant.settings for variant in self.variants}
        keys = dict.fromkeys(key for values in settings.values() for key in values)
        differing = [key for key in keys if len({repr(values.get(key, ...)) for values in settings.values()}) > 1]
        return {name: {key: values[key] for key in differing if key in values} for name, values in settings.items()}

    @property
    def searches(self) -> dict[str, Search]:
        """The searches by the name of their variant, which a grid may have at many points."""
        return {variant.entry: variant.search for variant in self.variants if variant.search}

    def make_repeat_file(self, archive: Archive) -> dict[str, Any]:
        """Return the file that repeats the comparison. Its variants are spelled out, so it repeats no search."""
        variants = {variant.name: archive.to_repeat_settings(variant.changes) for variant in self.variants}
        design = {"seed": self.seeds[0], "seeds": len(self.seeds), "metrics": self.metrics, "note": self.note}
        return self.to_repeat_settings(archive) | design | {"reference": self.variants[0].name, "variants": variants}


def collect_inputs(columns: Sequence[Study]) -> Archive:
    specs = [spec for study in columns for spec in (study, *study.searches.values())]
    configs = [variant.config for study in columns for variant in study.variants]
    return Archive.collect([file for spec in specs for file in spec.files], [study.base for study in columns] + configs)
