"""One pass in Firefox, through its own driver, as Playwright needs a build of its own."""

import json
import shutil
import subprocess

import pytest

from fuzzykernels.report import review

marionette = pytest.importorskip("marionette_driver")
pytestmark = pytest.mark.skipif(not shutil.which("firefox-esr"), reason="needs firefox-esr on PATH")

ERRORS = """return Services.console.getMessageArray()
    .filter((each) => each.sourceName?.startsWith("file:")).map((each) => each.message)"""


@pytest.fixture
def firefox(tmp_path):
    """Offline, on a port that it chooses, and downloading into ``tmp_path``."""
    (profile := tmp_path / "profile").mkdir()
    preferences = {"marionette.port": 0, "network.dns.disabled": True}
    preferences |= {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(v)});" for key, v in preferences.items())
    (profile / "user.js").write_text("\n".join(lines))
    flags = ["--headless", "--marionette", "--remote-allow-system-access", "--profile", profile]
    with subprocess.Popen(["firefox-esr", *flags], stdout=subprocess.DEVNULL) as process:
        try:
            file = profile / "MarionetteActivePort"
            port = marionette.Wait(None, 90).until(lambda _: file.exists() and file.read_text())
            client = marionette.marionette.Marionette(port=int(port))
            client.start_session()
            yield client
            client.delete_session()
        finally:
            process.terminate()


def test_review_reload_and_export(firefox, voted, read_labels, tmp_path):
    wait, keys = marionette.Wait(firefox, 30), marionette.keys.Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    firefox.navigate((voted.run / "report.html").as_uri())
    find("article .class").send_keys("tuft", keys.ENTER)
    wait.until(lambda _: find("#question").is_displayed())
    find("#question .primary").click()
    wait.until(lambda _: find("#progress").text.startswith("1 of"))
    find("article + article .reject").click()
    find("article .name").send_keys(keys.CONTROL, "z")
    wait.until(lambda _: find("#message").text.startswith("Took back"))
    firefox.refresh()
    assert find("article .verdict").text == "Class: tuft"
    assert find("article img").get_property("naturalWidth") == 8
    find("#export").click()
    file = tmp_path / "decisions.json"
    wait.until(lambda _: file.exists() and file.read_text().endswith("\n"))
    assert firefox.execute_script("return performance.getEntriesByType('resource').length") == 0
    with firefox.using_context("chrome"):
        assert firefox.execute_script(ERRORS) == []
    review(voted.run, file, tmp_path / "labels.csv")
    assert [entry["class"] for entry in json.loads(file.read_text())["clusters"]] == ["tuft"]
    assert "tuft" in {row["label"] for row in read_labels(tmp_path / "labels.csv").values()}
