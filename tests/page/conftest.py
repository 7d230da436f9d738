import os
import sys
from pathlib import Path

import pytest
from browser import Page, start_firefox, stop_firefox, write_page


@pytest.fixture(scope="session")
def firefox():
    driver = start_firefox(Path(sys.prefix))
    yield driver
    stop_firefox(driver)


@pytest.fixture
def show(firefox, tmp_path):
    """Opens a profile's page. The test fails if that logs an error or asks for anything."""
    pages = []

    def open_page(profile, fragment="", **window):
        path = write_page(os.environ["REPRISE_TOOL"], profile, tmp_path)
        pages.append(Page(firefox, path.as_uri() + fragment, **window))
        return pages[-1]

    yield open_page
    assert pages[-1].faults() == []
