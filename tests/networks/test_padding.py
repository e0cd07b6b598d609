import numpy as np
import pytest

from fbcc import ContinualClusterer
from tests.planted import picture
from tests.support import frozen_teacher


@pytest.mark.parametrize(("fit", "sees_the_edge"), [("pad", True), ("crop", False)])
def test_with_padding_a_teacher_sees_all_of_an_image(fit, sees_the_edge, weights_file, tmp_path):
    settings = frozen_teacher(weights_file) | {"teacher.input_size": 152, "data.size": 160, "data.fit": fit}
    ContinualClusterer(2, settings=settings).fit([picture(kind, 0) for kind in range(4)]).save(tmp_path)
    plain = np.asarray(picture(0, 0, size=160))
    marked = np.concatenate([np.zeros_like(plain[:2]), plain[2:]])
    features = ContinualClusterer.load(tmp_path).transform([plain, marked])
    assert (np.abs(features[0] - features[1]).max() > 1e-5) == sees_the_edge
