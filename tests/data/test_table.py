import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fbcc.data.embedder import map_here
from fbcc.data.table import Table
from fbcc.runs.streams import Streams
from fbcc.storage.workspace import Workspace
from tests.support import CPU, as_words, frozen_teacher, tiny

VALUES = np.arange(24).reshape(12, 2)


@given(st.lists(st.integers(0, 12), max_size=3), st.lists(st.integers(0, 11)))
def test_a_table_in_blocks_gives_what_one_array_would(cuts, positions):
    table = Table()
    assert np.concatenate([table.append(block) for block in np.split(VALUES, sorted(cuts))]).tolist() == list(range(12))
    assert table.take(np.array(positions, int)).tolist() == VALUES[positions].tolist()
    assert [table[position].tolist() for position in positions] == VALUES[positions].tolist()


def test_a_first_stream_copies_nothing_and_has_the_fingerprint_of_its_arrays(tmp_path):
    indexed = Streams(Workspace(tmp_path)).index(tiny("data.reserve=0.5"))
    stream = indexed.load()
    assert all(np.shares_memory(array, indexed.inputs.blocks[0]) for array in stream.list_arrays())
    assert indexed.fingerprint == stream.fingerprint


def test_the_streams_of_all_seeds_index_one_table_of_features(tmp_path, weights_file):
    streams, tables = Streams(Workspace(tmp_path)), []
    for draw in range(3):
        config = tiny(*as_words(frozen_teacher(weights_file)), f"data.draw={draw}")
        indexed, backbone = streams.embed(config, map_here(CPU))
        tables.append(indexed.inputs)
        for rows, pixels in zip(indexed.load().list_arrays(), streams.load(config).list_arrays(), strict=True):
            np.testing.assert_allclose(rows, backbone.features(pixels, CPU), atol=1e-5)
    assert tables[0] is tables[1] is tables[2] and len(tables[0].blocks) > 1
