import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from stream_monitor.report import Report
from tests.kafka.processes import find_free_port
from tests.report.factories import ENGINE_TYPE, make_manifest
from tests.requirements import require_program

expect.set_options(timeout=60_000)  # only a failing test waits this long


@pytest.fixture(scope="module")
def browser():
    chromium = require_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script error, a dialog or a non-local request."""
    tab = browser.new_page(timezone_id="Asia/Tokyo", has_touch=True)
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    tab.close()
    assert errors == []
    local_prefixes = ("http://127.0.0.1:", "data:", "blob:")
    assert [
        url for url in requests if not url.startswith(local_prefixes) and "report.html" not in url
    ] == []


@pytest.fixture
def page_loader(page, tmp_path):
    def load_report(*assessments, **other_messages):
        report = Report([make_manifest()])
        report.add_messages(ENGINE_TYPE, assessments, **other_messages)
        report.write_html(tmp_path / "report.html", source="<b>flights.csv</b>", reject_count=3)
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.get_by_role("heading", level=1)).to_have_text("Fleet")
        return page

    return load_report


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a PostgreSQL server on loopback, without a database name."""
    debian_paths = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))
    programs = Path(require_program("initdb", *debian_paths)).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:  # `user` cannot enter pytest's directory
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            command = [programs / name, "--pgdata", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8")
        options = f"-F -h 127.0.0.1 -p {port} -k {directory} -c timezone=Asia/Tokyo"
        run_program("pg_ctl", "start", "--log", f"{directory}/log", "--options", options)
        try:
            yield f"postgresql://test@127.0.0.1:{port}"
        finally:
            run_program("pg_ctl", "stop", "--mode", "immediate")


@pytest.fixture
def postgres_url(postgres_server):
    name = f"fleet_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres_server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgres_server}/{name}"
