"""Every built-in and example method, and the settings under which it runs other code, as words for a tiny run."""

from fbcc.methods.registry import BUILT_IN_METHODS
from tests.forks import ROOT
from tests.support import on_rows, tiny

ONLY_ON_ROWS = ["baseline", "baseline++", "temi", "ceiling"]
ON_PIXELS = [name for name in BUILT_IN_METHODS if name not in ("frozen", "embeddings", *ONLY_ON_ROWS)]
SMALLER = {"max_classes": 9, "probe_epochs": 2}  # Room for a fourth task, and a short probe.


def _small(words):
    own_settings = tiny(*words).method.flat()
    return [*words, *(f"method.{key}={value}" for key, value in SMALLER.items() if key in own_settings)]


_WORDS = {name: [f"method.name={name}"] for name in ON_PIXELS} | {
    "fbcc": ["method.students=2"],  # So the third task drops a student.
    "fbcc-experts": ["method.assignment=experts"],
    "cassle-carried": ["method.name=cassle", "method.assignment=carried"],
    "kmeans-teacher": ["method.name=kmeans", "method.features=teacher"],
    "cassle-barlow": ["method.name=cassle", "method.base=barlow", "method.optimiser=lars"],
    "cassle-byol": ["method.name=cassle", "method.base=byol"],
    "lump-simsiam": ["method.name=lump", "method.base=simsiam", "method.optimiser=sgd", "method.buffer=5"],
    "fnc2-buffer": ["method.name=fnc2", "method.buffer=8", "method.probe_buffer=12", "method.predictor=false"],
    "fnc2-prototypes": ["method.name=fnc2", "method.prediction=prototypes", "method.plasticity=supcon"],
    "der++": ["method.name=der", "method.label_replay=0.5", "method.buffer=5"],
    "gcr-plain": ["method.name=gcr", "method.contrast_replay=0", "method.buffer=12"],
}
_ON_ROWS = {name: [f"method.name={name}"] for name in ONLY_ON_ROWS} | {
    "fbcc-rows": ["method.assignment=gaussians", "method.student=gated"],
    "fbcc-rows-replay": ["method.assignment=carried", "method.weights.replay=1", "method.entropy_slack=2"],
    "fbcc-rows-views": ["method.assignment=gaussians", "augment.views=1", "augment.whiten=true"],
    "cassle-rows": ["method.name=cassle"],
}
_WORDS |= {name: [*on_rows(), *words] for name, words in _ON_ROWS.items()}
VARIANTS = {name: _small(words) for name, words in _WORDS.items()}

_EMA = [f"plugins=[{ROOT / 'examples/ema.py'}]", "method.name=ema"]
_SIMCLR = [f"plugins=[{ROOT / 'examples/method.py'}]", "method.name=simclr"]
VARIANTS |= {"ema": _EMA, "ema-rows": [*_EMA, *on_rows()], "simclr": _SIMCLR, "simclr-rows": [*_SIMCLR, *on_rows()]}
