"""Every method, by its settings. A new method needs its own file and one line here."""

from collections.abc import Callable

from fbcc.data.files import Shape
from fbcc.methods import cassle, cc, ccl, cila, co2l, der, fnc2, gcr, icarl, joint, kmeans, lump, ocdnet, stam
from fbcc.methods.base import Method, MethodSettings
from fbcc.methods.fbcc import FBCC
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.frozen_teacher import FrozenTeacher
from fbcc.networks.teachers import TeacherSettings


def _fbcc(settings: FBCCSettings, teacher: TeacherSettings, shape: Shape, seed: int) -> Method:
    return FrozenTeacher(teacher, shape, seed) if teacher.frozen else FBCC(settings, teacher, shape, seed)


METHODS: dict[type[MethodSettings], Callable[..., Method]] = {
    FBCCSettings: _fbcc,
    kmeans.KMeansSettings: kmeans.KMeans,
    cc.CCSettings: cc.CC,
    cassle.CaSSLeSettings: cassle.CaSSLe,
    lump.LUMPSettings: lump.LUMP,
    ccl.CCLSettings: ccl.CCL,
    stam.STAMSettings: stam.STAM,
    fnc2.FNC2Settings: fnc2.FNC2,
    co2l.Co2LSettings: co2l.Co2L,
    cila.CILASettings: cila.CILA,
    icarl.ICaRLSettings: icarl.ICaRL,
    der.DERSettings: der.DER,
    gcr.GCRSettings: gcr.GCR,
    ocdnet.OCDNetSettings: ocdnet.OCDNet,
    joint.JointSettings: joint.Joint,
}
SETTINGS = {section.model_fields["name"].default: section for section in METHODS}
