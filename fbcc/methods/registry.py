"""Every method, by name. A new one needs its own file and one line here."""

from fbcc.config import plugins
from fbcc.methods import (
    baseline,
    baseline_plus,
    cassle,
    cc,
    ccl,
    cila,
    co2l,
    der,
    fnc2,
    gcr,
    icarl,
    identity,
    joint,
    kmeans,
    lump,
    ocdnet,
    pixels,
    stam,
    temi,
)
from fbcc.methods.base import Method, Setup
from fbcc.methods.fbcc import FBCC
from fbcc.methods.fbcc_settings import FBCCSettings
from fbcc.methods.settings import MethodSettings

_METHODS: dict[type[MethodSettings], type[Method]] = {
    FBCCSettings: FBCC,
    identity.FrozenSettings: identity.Identity,
    identity.EmbeddingsSettings: identity.Identity,
    pixels.PixelsSettings: pixels.Pixels,
    kmeans.KMeansSettings: kmeans.KMeans,
    cc.CCSettings: cc.CC,
    cassle.CaSSLeSettings: cassle.CaSSLe,
    lump.LUMPSettings: lump.LUMP,
    ccl.CCLSettings: ccl.CCL,
    stam.STAMSettings: stam.STAM,
    baseline.BaselineSettings: baseline.Baseline,
    baseline_plus.BaselinePlusSettings: baseline_plus.BaselinePlus,
    temi.TEMISettings: temi.TEMI,
    identity.CeilingSettings: identity.Identity,
    pixels.PixelsCeilingSettings: pixels.Pixels,
    fnc2.FNC2Settings: fnc2.FNC2,
    co2l.Co2LSettings: co2l.Co2L,
    cila.CILASettings: cila.CILA,
    icarl.ICaRLSettings: icarl.ICaRL,
    der.DERSettings: der.DER,
    gcr.GCRSettings: gcr.GCR,
    ocdnet.OCDNetSettings: ocdnet.OCDNet,
    joint.JointSettings: joint.Joint,
}
BUILT_IN_METHODS = {section.model_fields["name"].default: (section, method) for section, method in _METHODS.items()}


def get_settings_classes() -> dict[str, type[MethodSettings]]:
    """Return the class of each method's settings by the method's name, plug-ins included."""
    return {name: section for name, (section, _) in _list_methods().items()}


def build_method(settings: MethodSettings, setup: Setup) -> Method:
    _, method_class = _list_methods()[settings.name]
    return method_class(settings, setup)


def find_base_methods(method_class: type[Method]) -> dict[str, type[MethodSettings]]:
    """Return the settings of each method that a class extends, by name, from the furthest to the nearest."""
    bases = {}
    for base in reversed(method_class.__mro__[1:]):
        sections = [section for section, built_in in _METHODS.items() if built_in is base]
        if "Settings" in vars(base):
            sections = [vars(base)["Settings"]]
        if len(sections) == 1 and issubclass(sections[0], MethodSettings):
            bases[sections[0].model_fields["name"].default] = sections[0]
    return bases


def _list_methods() -> dict[str, tuple[type[MethodSettings], type[Method]]]:
    from_plugins = {name: (method.Settings, method) for name, method in plugins.get_definitions("method").items()}
    return BUILT_IN_METHODS | from_plugins
