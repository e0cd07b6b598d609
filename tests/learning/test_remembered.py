import pytest

from fbcc import BadInput, ContinualClusterer
from fbcc.learning.remembered import between_commands
from fbcc.model.prediction import predict_entries
from fbcc.storage.workspace import Workspace
from fbcc.workspace import cleaning
from tests.support import picture, write_pictures


@pytest.fixture
def frozen(weights_file):
    return {"teacher.arch": "test_resnet", "teacher.pretrained": str(weights_file), "teacher.input_size": 32}


def test_only_new_pixels_or_another_teacher_are_embedded_again(tmp_path, frozen):
    files, workspace = sorted(write_pictures(tmp_path / "a", [0, 1]).iterdir()), Workspace(tmp_path / "work")
    model = ContinualClusterer(2, "digits", frozen).fit(files).model_
    network, plain, seen = model.method.teacher[0], predict_entries(model, files), []
    network.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))

    def embedded(expected=None):
        seen.clear()
        with between_commands(model, workspace, workers=0):
            found = predict_entries(model, files)
        assert expected in (None, found)
        return sum(seen)

    assert [embedded(plain), embedded(plain)] == [24, 0]
    (stored,) = workspace.cache.glob("embedded/*/*")
    stored.write_bytes(stored.read_bytes()[:-4] + b"flip")
    assert [embedded(plain), embedded(plain)] == [24, 0]
    files[0] = files[0].rename(tmp_path / "moved.png")
    picture(0, 99).save(files[1])
    assert embedded() == 1
    next(network.parameters()).mul_(2)
    assert embedded() == 24
    assert [cleaning.free(each) for each in cleaning.spare(workspace)] == [True] and embedded() == 24
    with pytest.raises(BadInput, match="--remember needs"), between_commands(model, workspace, workers=2):
        pass


@pytest.mark.slow
def test_the_commands_remember_only_when_asked(cli, tmp_path, frozen):
    model, images = tmp_path / "model", write_pictures(tmp_path / "a", [0, 1])
    cli.run("learn", model, images, "--clusters", 2, "--remember", *(f"{key}={value}" for key, value in frozen.items()))
    write_pictures(images, [0], count=1, first_seed=99)
    for words, files in (([], 1), (["--remember"], 2)):
        assert len(cli.json("predict", model, images, *words)["predictions"]) == 25
        assert len(list(cli.workspace.glob("cache/embedded/*/*"))) == files
