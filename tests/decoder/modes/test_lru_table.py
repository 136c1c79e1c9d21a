import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coherer_decoder.modes.lru_table import LruTable, claim, find


@given(st.integers(1, 6), st.lists(st.tuples(st.integers(0, 20), st.integers(0, 4)), min_size=30))
def test_a_table_agrees_with_a_dict_in_order_of_use(capacity, steps):
    table, rows = LruTable(np.zeros(1), capacity), {}
    for key, action in steps:
        if action == 0 and key in rows:
            table.remove(np.array([rows.pop(key)]))
        else:
            row, new = claim(table.index, key)
            assert new == (key not in rows)
            assert rows.pop(key, row) == row
            rows = dict([*rows.items(), (key, row)][-capacity:])
        assert table.index["key"][table.in_use()].tolist() == list(rows)
        assert [find(table.index, k) for k in range(21)] == [rows.get(k, 0) for k in range(21)]
