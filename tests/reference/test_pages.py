import pytest

from tests.reference import FOLDER, NAMES, generate


@pytest.mark.parametrize("name", NAMES)
def test_a_generated_page_is_up_to_date(name):
    assert (FOLDER / f"{name}.md").read_text() == generate(name), "run `python -m tests.reference`"
