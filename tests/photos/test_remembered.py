import pytest

from fbcc import BadInput, ContinualClusterer
from fbcc.model import folder as model_folder
from fbcc.photos.prediction.predict import predict
from fbcc.runtime.placement import ScaleSettings
from fbcc.storage.workspace import Workspace
from tests.planted import picture, write_pictures
from tests.support import as_words, frozen_teacher

HERE = ScaleSettings(workers=0, gpu=False)


def test_only_new_pixels_or_another_teacher_are_embedded_again(cli, tmp_path, weights_file, embedded):
    files, workspace = sorted(write_pictures(tmp_path / "a", [0, 1]).iterdir()), Workspace(cli.workspace)
    ContinualClusterer(2, "digits", frozen_teacher(weights_file)).fit(files).save(tmp_path / "model")
    model = model_folder.load(tmp_path / "model")
    plain = predict(model, files, HERE)

    def newly_embedded(expected=None):
        embedded.clear()
        assert predict(model, files, HERE, cache_workspace=workspace) == expected or expected is None
        return len(embedded)

    assert [newly_embedded(plain), newly_embedded(plain)] == [24, 0]
    (stored,) = workspace.cache.glob("embedded/*/*")
    stored.write_bytes(stored.read_bytes()[:-4] + b"flip")
    assert [newly_embedded(plain), newly_embedded(plain)] == [24, 0]
    files[0] = files[0].rename(tmp_path / "moved.png")
    picture(0, 99).save(files[1])
    assert newly_embedded() == 1
    model = model_folder.load(tmp_path / "model")
    next(model.backbone.network.parameters()).mul_(2)
    assert newly_embedded() == 24
    cli.run("clean")
    assert newly_embedded() == 24
    with pytest.raises(BadInput, match="--remember needs"):
        predict(model, files, ScaleSettings(workers=2), cache_workspace=workspace)


def test_the_commands_remember_only_when_asked(cli, tmp_path, weights_file):
    model, images = tmp_path / "model", write_pictures(tmp_path / "a", [0, 1])
    cli.run("learn", model, images, "--clusters", 2, "--remember", *as_words(frozen_teacher(weights_file)))
    write_pictures(images, [0], count=1, first_seed=99)
    for words, files in (([], 1), (["--remember"], 2)):
        assert len(cli.json("predict", model, images, *words)["predictions"]) == 25
        assert len(list(cli.workspace.glob("cache/embedded/*/*"))) == files
