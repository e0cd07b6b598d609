import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.layers import resample_abs_pos_embed
from torchvision.transforms.functional import to_tensor

from fbcc.basics.errors import BadInput
from fbcc.networks import batch_norm
from fbcc.networks.encoder import extract_trunk
from fbcc.networks.heads import build_cluster_layer, build_instance_projector
from fbcc.networks.pretrained import PretrainedEncoder
from fbcc.networks.sizes import count_parameters
from fbcc.networks.students import PIXEL_STUDENTS, build_student
from fbcc.networks.teachers import TeacherSettings, build_teacher
from tests.planted import picture

VIEWS = torch.rand(2, 2, 1, 32, 32)


@pytest.mark.parametrize("name", PIXEL_STUDENTS)
def test_students_and_their_trunks_have_the_widths_they_state(name):
    student = build_student(name, 24, channels=1, size=32)
    trunk = extract_trunk(student)
    assert student(VIEWS).shape == (2, 2, 24)
    assert trunk(VIEWS).shape == (2, 2, trunk.width)


@pytest.mark.parametrize("arch", ["small", "resnet34", "resnet50", "test_vit", "mobilenetv3_small_050"])
def test_teachers_have_the_widths_they_state(arch):
    teacher = build_teacher(TeacherSettings(arch=arch, stem="small"), 1, 32)
    assert teacher(VIEWS).shape == (2, 2, teacher.width)


def test_sizes_equal_the_authors():
    assert count_parameters(build_teacher(TeacherSettings(), 3, 32), build_cluster_layer(512)) == 11_439_168
    assert count_parameters(build_student("squeezenet1_1", 512, 3, 32)) == 1_748_008
    assert count_parameters(build_instance_projector(512)) == 328_320


def test_too_small_an_image_is_refused():
    with pytest.raises(BadInput, match="squeezenet1_1 cannot take 16x16"):
        build_student("squeezenet1_1", 8, 3, 16)


@pytest.mark.parametrize("name", ["resnet19", "hf-hub:someone/resnet18", "resnet18.nonsense"])
@pytest.mark.parametrize("setting", ["arch", "pretrained"])
def test_unknown_teachers_are_refused(setting, name):
    with pytest.raises(BadInput, match="not a timm model"):
        build_teacher(TeacherSettings(**{setting: name}), 3, 32)


def test_a_pretrained_teacher_sees_what_timms_own_preprocessing_gives(weights_file):
    teacher = build_teacher(TeacherSettings(arch="test_resnet", pretrained=str(weights_file)), 3, 24).eval()
    teacher.fetch_weights()
    theirs = timm.create_model("test_resnet", num_classes=0).eval()
    theirs.load_state_dict(load_file(weights_file), strict=False)
    prepared = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))(picture(1, 0))[None]
    image = to_tensor(picture(1, 0))[None]
    with torch.no_grad():
        assert (teacher.network[0](image) - prepared).abs().mean() < 0.02
        torch.testing.assert_close(teacher(image), theirs(teacher.network[0](image)))


def test_weights_that_do_not_fit_or_hold_code_are_refused(weights_file, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"x": Trap()}, tmp_path / "trap.pth")
    for file in (weights_file, tmp_path / "trap.pth", tmp_path / "absent.pt"):
        with pytest.raises(BadInput, match=file.name):
            build_teacher(TeacherSettings(arch="resnet18", pretrained=str(file), input_size=32), 3, 24).fetch_weights()
    assert not (tmp_path / "ran").exists()


def test_synchronising_batch_norm_twice_keeps_timms_activations():
    network = timm.create_model("test_efficientnet").eval()
    expected = network(images := torch.rand(2, 3, 32, 32))
    for _ in range(2):
        batch_norm.synchronise(network)
    norms = [each for each in network.modules() if isinstance(each, torch.nn.modules.batchnorm._BatchNorm)]
    assert norms and all(isinstance(each, torch.nn.SyncBatchNorm) for each in norms)
    assert torch.equal(network(images), expected)


def test_a_vits_weights_file_fits_any_input_size(tmp_path):
    stored = timm.create_model("test_vit").state_dict()
    save_file(stored, file := tmp_path / "vit.safetensors")
    (teacher := PretrainedEncoder("test_vit", str(file), 64)).fetch_weights()
    assert torch.equal(teacher.network[1].pos_embed, resample_abs_pos_embed(stored["pos_embed"], [4, 4]))
