"""FBCC's `method.*` settings. docs/methods.md lists where the defaults differ from what the paper's authors ran."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, model_validator

from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.plugins import Kind
from fbcc.config.schema import Section
from fbcc.methods.settings import MethodSettings
from fbcc.networks.students import STUDENTS, StudentName
from fbcc.networks.teachers import TeacherSettings

UNUSED_IN_TASK_1 = ("anchors", "prototypes", "weights.distillation", "weights.old_heads", "lr.teacher")
BACKBONE_DEFAULTS = {"student": "small", "assignment": "gaussians"}
"""The defaults on a frozen backbone. Those of the fields are for pixels."""


class Weights(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeFloat]

    contrastive: NonNegativeFloat = 1.0
    """L_con: contrast between images, and against earlier tasks' prototypes."""
    distillation: NonNegativeFloat = 1.0
    """L_dis: forward distillation from the frozen students. 0 is the paper's ablation without it."""
    clustering: NonNegativeFloat = 1.0
    """L_clu's contrast between clusters."""
    entropy: NonNegativeFloat = 1.0
    """L_clu's entropy H, which keeps clusters of similar size."""
    old_heads: NonNegativeFloat = 0.0
    """Not in the paper: through an old head, the teacher agrees with that task's frozen student. Try 1 with `heads`."""
    replay: NonNegativeFloat = 0.0
    """Not in the paper, and only on features: all heads train together, on made-up rows of the earlier clusters."""
    student_features: NonNegativeFloat = 1.0
    """L_stu's squared error to the teacher's features."""
    student_contrastive: NonNegativeFloat = 1.0
    """L_stu's contrast with the teacher's embeddings."""

    @classmethod
    def get_plugin_fields(cls) -> Flat:
        return dict.fromkeys(plugins.get_definitions("loss"), cls.model_fields["old_heads"])

    @property
    def plugin_weights(self) -> dict[str, float]:
        """The weights given to plug-in losses."""
        return self.__pydantic_extra__


class LearningRates(Section):
    first_teacher: PositiveFloat = 3e-4
    """The teacher and the cluster layer in task 1."""
    teacher: PositiveFloat = 1e-4
    """The same in later tasks."""
    heads: PositiveFloat = 3e-4
    """The task's head and projector, and the predictors."""
    student: PositiveFloat = 1e-3
    """The task's student."""


class FBCCSettings(MethodSettings):
    has_fixed_step = True
    takes_steps = True
    takes_rows = True

    name: Literal["fbcc"] = "fbcc"
    students: int = Field(3, ge=2)
    """M: the most students held, counting the one in training."""
    student: StudentName = "squeezenet1_1"
    """The students' architecture. On a frozen backbone the default is `small`."""
    assignment: Literal["heads", "carried", "experts", "gaussians"] = "carried"
    """[How an image is assigned](methods.md#assigning-an-image). On a frozen backbone the default is `gaussians`."""
    split: Literal["best", "head", "features"] = "best"
    """What divides a task: its `head`, clustering of the teacher's `features`, or whichever keeps neighbours `best`."""
    anchors: bool = True
    """With `carried`, the frozen students also describe the clusters, whatever the weight of distillation."""
    prototypes: bool = True
    """Use earlier tasks' prototypes as negatives in L_con. `false` is the paper's ablation."""
    distill_from: Literal["students", "teacher"] = "students"
    """`teacher` is the paper's ablation: a frozen copy of the last teacher, with CaSSLe's loss."""
    distillation_form: Literal["paper", "authors"] = "paper"
    """L_dis and L_stu as printed, or [as the authors ran them](methods.md#two-forms-of-distillation)."""
    instance_temperature: PositiveFloat = 0.5
    """Temperature of L_con, L_dis and L_stu. The printed equations have 1."""
    cluster_temperature: PositiveFloat = 1.0
    """Temperature of L_clu."""
    entropy_slack: float = Field(1.0, ge=1)
    """Not in the paper: a cluster may be this many times larger or smaller than an even share, at no cost in H."""
    positive_in_denominator: bool = True
    """The printed equations leave the positive pair out of each denominator."""
    weights: Weights = Weights()
    lr: LearningRates = LearningRates()

    @property
    def assigners(self) -> list[str]:
        also_scored = {"heads": [], "experts": ["heads"], "gaussians": ["heads"], "carried": ["heads", "experts"]}
        return [self.assignment, *also_scored[self.assignment]]

    @property
    def has_student(self) -> bool:
        return self.distill_from == "students" or self.assignment in ("carried", "experts")

    @property
    def has_anchors(self) -> bool:
        return self.assignment == "carried" and self.anchors

    def list_needed_plugins(self) -> list[tuple[Kind, str]]:
        student: list[tuple[Kind, str]] = [] if self.student in STUDENTS else [("student", self.student)]
        return [*student, *(("loss", name) for name in self.weights.plugin_weights)]

    def with_defaults_for(self, teacher: TeacherSettings) -> Self:
        unset = {name: value for name, value in BACKBONE_DEFAULTS.items() if name not in self.model_fields_set}
        return self.model_copy(update=unset) if teacher.is_frozen else self

    def prefix_settings(self, task: int) -> Flat:
        unused = UNUSED_IN_TASK_1 if task == 1 else ()
        used = {key: value for key, value in super().prefix_settings(task).items() if key not in unused}
        return used | {"students": min(self.students, task)}  # The first student is dropped in task M + 1.

    @model_validator(mode="after")
    def _check_old_heads_have_distillation(self) -> Self:
        if self.weights.old_heads and not self.weights.distillation:
            raise ValueError("weights.old_heads is a kind of distillation, so it cannot go with weights.distillation=0")
        return self
