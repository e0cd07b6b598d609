"""The `data.*` settings."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator

from fbcc.basics import seeds
from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.schema import Probability, Section, require_among
from fbcc.data.datasets import DATASETS, RawDataset
from fbcc.data.images.shape import Background, Colours, Fit, Framing

# Ray workers run in another working directory.
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
DataName = Annotated[
    str, AfterValidator(lambda name: require_among(name, [*DATASETS, *plugins.get_definitions("dataset")]))
]
Share = Annotated[float, Field(ge=0, lt=1)]
DEFAULT_TASKS = 5


class DataSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: DataName = "digits"
    """The data set."""
    path: AbsolutePath | list[AbsolutePath] | None = None
    """A folder, archive, table or file of features; or, with `data.clusters`, a list of one of them per task."""
    tasks: PositiveInt | list[PositiveInt] | list[list[str]] | Literal["column"] | None = None
    """A number of tasks; their sizes, as `[4,3,3]`; or classes, as `[[cat,dog],[0,1]]`. Default: any `column`, or 5."""
    clusters: PositiveInt | list[PositiveInt] | Literal["auto"] | None = None
    """For unlabelled data: the clusters in every task, or in each. With `auto`, on any data, no count is given."""
    recurring: Probability = 0.0
    """The chance that each earlier class returns in a later task. The method is then told only how many are new."""
    skew: float = Field(1.0, ge=1)
    """The largest class in a task over the smallest, for classes that have equally many images to begin with."""
    size: int | None = Field(None, ge=4, le=1024)
    """Side of the square that images are scaled to. Default: the data set's own, and 32 for folders."""
    fit: Fit = "crop"
    """How an image becomes square: `crop` keeps its middle, and `pad` keeps all of it on the background."""
    background: Background = "white"
    """Behind transparent parts, and in the padding."""
    colours: Colours = "corrected"
    """`corrected` follows colour profiles, and brightens 16-bit or float images that use only part of their range."""
    per_class: PositiveInt | None = None
    """Cap on the images of each class, held-out ones included."""
    holdout: Share | Literal["test"] | None = None
    """Share of each class kept for scoring; 0 scores the training images. Default: `test`, the test split, if any."""
    default_holdout: Share = 0.0
    """The default of `data.holdout` for data without a test split."""
    train_on_test: bool = False
    """Treat a test split like the other images, as the paper does. Otherwise it is only ever scored."""
    reserve: Share = 0.0
    """Share of the scored images set apart, as `reserved/...`. A search sets it, and never selects on them."""
    score_copies: bool = False
    """Also score held-out images that are copies of training images, as a published test split may require."""
    copies: Literal["similar", "exact"] = "similar"
    """What counts as a copy: also an image that was compressed, rescaled or rounded again; or only the same values."""
    only_reserved: bool = False
    """Score on the reserved images alone, under the usual names. A study of a search's winner sets it."""
    without_reserved: bool = False
    """Do not score the reserved images at all. A study sets it for its searches, and `only_reserved` overrides it."""
    class_order: Literal["auto", "label", "shuffled"] = "auto"
    """The order in which classes are dealt to tasks. `auto` is by label, unless there is a `data.draw`."""
    imbalanced: bool = False
    """Keep a training image with a probability that rises from 0.1 in the first task to 1 in the last."""
    seed: NonNegativeInt = 0
    """Seeds the cap, the holdout, the reserved images, the class order and the imbalance."""
    draw: NonNegativeInt | None = None
    """Draws all of those again, except for the reserved images. A study or a search sets it to each fresh `seed`."""
    redraw_cap: bool = True
    """Whether `draw` may take other images than `per_class` first kept. `false` saves embedding those."""
    centre: bool = True
    """Take the mean off embeddings if it drowns their differences. The model then does that to every later input."""
    skip_damaged: bool = False
    """Leave out files or embeddings that cannot be read, instead of refusing them."""

    @property
    def title(self) -> str:
        """A short name for the data: that of its data set, or of the user's own folder or file."""
        if self.name not in ("folder", "embeddings") or not self.paths:
            return self.name
        first = Path(os.path.normpath(self.paths[0]))
        return (first.parent.name if len(self.paths) > 1 else first.name) or self.name

    @property
    def labelled(self) -> bool:
        return self.clusters is None or (self.clusters == "auto" and not isinstance(self.path, list))

    @property
    def kinds_recur(self) -> bool:
        """Whether a task may hold kinds of image that earlier tasks had."""
        return self.clusters == "auto" or self.recurring > 0

    @property
    def draw_changes_order(self) -> bool:
        """Whether `draw` changes the class order."""
        names_classes = isinstance(self.tasks, list) and isinstance(self.tasks[0], list)
        return self.labelled and self.tasks != "column" and self.class_order != "label" and not names_classes

    @property
    def draw_changes_sample(self) -> bool:
        """Whether `draw` changes which images a class gives."""
        is_split_by_chance = self.holdout not in (None, 0, "test")
        is_capped_by_chance = bool(self.per_class and self.redraw_cap)
        return bool(is_capped_by_chance or is_split_by_chance or self.imbalanced or self.recurring or self.skew > 1)

    def resolve(self, source: RawDataset) -> Self:
        """Fill in the defaults that depend on what the data holds."""
        changes: dict[str, object] = {}
        if self.tasks is None:
            changes["tasks"] = "column" if self.labelled and source.tasks is not None else DEFAULT_TASKS
        if self.holdout is None:
            changes["holdout"] = "test" if source.is_test.any() and not self.train_on_test else self.default_holdout
        if self.labelled and not source.classes:
            if self.clusters is None:
                raise BadInput(
                    f"{self.path or self.name} has no labels. Give data.clusters=K or data.clusters=auto, or add them: "
                    "as the column `label` of a table, or the array `labels` beside `embeddings` in an .npz file"
                )
            changes["path"] = self.paths
        return self.model_copy(update=changes) if changes else self

    def make_rng(self, *purpose: int | str) -> np.random.Generator:
        """Return the random generator for a choice that `draw` changes."""
        draw = [] if self.draw is None else [self.draw]
        return np.random.default_rng(seeds.derive(self.seed, *purpose, *draw))

    @property
    def framing(self) -> Framing:
        return Framing(self.fit, self.background, self.colours)

    @property
    def paths(self) -> list[Path]:
        if isinstance(self.path, list):
            return self.path
        return [self.path] if self.path else []

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.name == "digits" and self.path:
            raise ValueError("digits are built in; set data.name=folder to read data.path")
        if isinstance(self.path, list) and self.labelled:
            raise ValueError("one folder per task needs data.clusters, the number of clusters in each, or auto")
        if not self.labelled and (self.recurring or self.skew > 1):
            raise ValueError("data.recurring and data.skew deal out classes, and unlabelled folders have none")
        is_from_files = self.name in ("folder", "embeddings") and self.paths
        if not self.labelled and self.name in DATASETS and not is_from_files:
            raise ValueError("data.clusters is for unlabelled folders: set data.name=folder data.path=[FOLDER,...]")
        if isinstance(self.tasks, list) and not (self.tasks and all(self.tasks)):
            raise ValueError("data.tasks needs at least one task, and a class in each")
        if self.tasks == "column" and (self.recurring or self.skew > 1):
            raise ValueError("data.recurring and data.skew deal out classes, so they need data.tasks")
        if self.only_reserved and not self.reserve:
            raise ValueError("data.only_reserved needs a data.reserve")
        return self
