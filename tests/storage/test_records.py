import json

import pytest

from fbcc import BadInput, storage
from fbcc.basics.errors import NewerFormat


def with_version(record, version):
    return record, version


def test_a_record_comes_back_with_its_format(tmp_path):
    storage.write_record(tmp_path / "record", {"name": "é", "score": 0.1})
    assert storage.read_record(tmp_path / "record", with_version) == ({"name": "é", "score": 0.1}, 3)


@pytest.mark.parametrize(
    "version, text",
    [(1, '{"format": 1, "score": 1}'), (2, '{"format": 2, "score": 1, "checksum": "064c09a6698e8d62"}')],
)
def test_earlier_formats_are_read_as_they_were_written(tmp_path, version, text):
    (tmp_path / "record").write_text(text)
    assert storage.read_record(tmp_path / "record", with_version) == ({"score": 1}, version)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("checksum", [{}, {"checksum": None}])
def test_a_record_without_its_checksum_is_refused(tmp_path, version, checksum):
    (tmp_path / "record").write_text(json.dumps({"format": version, "score": 1} | checksum))
    with pytest.raises(BadInput, match="checksum is missing"):
        storage.read_record(tmp_path / "record")


@pytest.mark.parametrize(
    "before, after, error, cause",
    [
        ('"score": 1', '"score": 2', BadInput, "does not match its checksum"),
        ('"format": 3', '"format": 1', BadInput, "does not match its checksum"),
        ('"format": 3', '"format": 4', NewerFormat, "upgrade fbcc"),
        ('"format": 3', '"other": 3', BadInput, "not written by fbcc"),
        ("}", "", BadInput, "is damaged"),
    ],
)
def test_an_edited_record_is_refused_with_the_cause(tmp_path, before, after, error, cause):
    file = tmp_path / "record"
    storage.write_record(file, {"score": 1})
    file.write_text(file.read_text().replace(before, after))
    with pytest.raises(error, match=cause):
        storage.read_record(file)
