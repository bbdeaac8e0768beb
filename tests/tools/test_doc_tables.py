import pytest

from tools import doc_tables


@pytest.mark.parametrize("page", doc_tables.PAGES, ids=lambda page: page.name)
def test_the_tables_are_those_of_the_stored_results(page):
    text = page.read_text("utf-8")
    assert "<!-- table: " in text
    assert text == doc_tables.regenerated(page), "run python -m tools.doc_tables"
