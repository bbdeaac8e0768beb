"""What a person does in a report, for the tests that drive a browser."""

import json
import re


def content_of(path):
    return json.loads(re.search(r'application/json">(.*?)</script>', path.read_text("utf-8"))[1])


def enter(card, label, text):
    card.get_by_label(label).fill(str(text))
    card.get_by_label(label).press("Enter")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def export(page, path):
    with page.expect_download() as download:
        press(page, "Export")
    download.value.save_as(path)
    return path


def decisions_text(content, entries):
    return json.dumps({"format": 1, "run": content["run"], "clusters": entries})


def upload(page, text):
    file = {"name": "theirs.json", "mimeType": "application/json", "buffer": text.encode()}
    page.locator("#file").set_input_files(file)
