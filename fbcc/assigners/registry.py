"""Every assigner, by the name that a method's settings ask for."""

from fbcc.assigners.alignment import Aligned
from fbcc.assigners.base import Assigner
from fbcc.assigners.carried import Carried
from fbcc.assigners.centres import Centres
from fbcc.assigners.class_means import ClassMeans
from fbcc.assigners.experts import Experts
from fbcc.assigners.gaussians import SharedGaussians
from fbcc.assigners.heads import Heads
from fbcc.assigners.memory.assigner import Memory
from fbcc.assigners.probe import Probe

ASSIGNERS: dict[str, type[Assigner]] = {
    "heads": Heads,
    "experts": Experts,
    "carried": Carried,
    "gaussians": SharedGaussians,
    "memory": Memory,
    "centres": Centres,
    "probe": Probe,
    "class means": ClassMeans,
    "alignment": Aligned,
}
