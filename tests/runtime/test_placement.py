import pytest

from fbcc.basics.errors import BadInput
from fbcc.runtime.placement import Nodes, ScaleSettings, place


def test_placement():
    assert place(ScaleSettings(workers=2), [Nodes(8, 0)], alone=True)[:3] == (2, 4, 0)
    assert place(ScaleSettings(gpu="0.25"), [Nodes(8, 1)]).room_in([Nodes(8, 1)]) == 4
    mixed = [Nodes(0, 0), Nodes(4, 1, number=3), Nodes(48, 4)]
    assert place(ScaleSettings(workers=7), mixed).gpus == 1
    assert place(ScaleSettings(workers=9, min_workers=2), mixed).fewest == 2
    for too_much in ({"workers": 8}, {"workers": 5, "cpus": 5}, {"cpus": 49, "gpu": False}):
        with pytest.raises(BadInput, match="at its largest, has room for"):
            place(ScaleSettings(**too_much), mixed)
