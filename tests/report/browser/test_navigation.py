"""A way through the clusters, and images that can be judged."""

import pytest
from pages import decisions_text, press, upload

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page(visit, varied):
    return visit(varied.run)


def test_the_last_undecided_clusters_are_found_and_the_place_is_kept(page, varied):
    numbers = [each["number"] for each in varied.content["clusters"]]
    assert len(numbers) > 20
    left = [numbers[3], numbers[9], numbers[-1]]
    entries = [{"cluster": n, "class": "diatom"} for n in numbers if n not in left]
    upload(page, decisions_text(varied.content, entries))
    expect(page.locator("#message")).to_contain_text("Imported")
    for number in left[:2]:
        page.keyboard.press("n")
        expect(page.locator(f"#cluster-{number}")).to_be_focused()
    page.reload()
    expect(card := page.locator(f"#cluster-{left[1]}")).to_be_in_viewport()
    name = card.locator(".accept").get_attribute("title")
    assert name.endswith(card.locator(".accept").inner_text().removeprefix("Accept ").strip("…"))
    expect(card.locator(".legend span").first).to_have_attribute("title", name)
    page.keyboard.press("a")
    expect(page.locator("#message")).to_contain_text(f"Cluster {left[1]} has the class {name}")
    expect(page.locator(f"#cluster-{left[2]}")).to_be_focused()
    page.locator("#status").select_option("undecided")
    expect(page.locator("article h3")).to_have_text([f"Cluster {n}" for n in left[::2]])
    page.keyboard.press("Control+z")  # of a card that the filter hides
    expect(card).to_be_in_viewport()


def test_numbers_names_the_map_and_alike_clusters_lead_to_cards(page, varied):
    first, *_, last = varied.content["clusters"]
    page.locator("#jump").fill(str(last["number"]))
    page.locator("#jump").press("Enter")
    expect(card := page.locator(f"#cluster-{last['number']}")).to_be_in_viewport()
    card.get_by_label("Name").fill("Spiny ones")
    page.locator("#search").press_sequentially("spiny")
    expect(page.locator("article")).to_have_count(1)
    expect(page.locator("#map circle")).to_have_count(len(varied.content["clusters"]))
    page.locator(f"#map a[href='#cluster-{first['number']}']").dispatch_event("click")
    expect(card := page.locator(f"#cluster-{first['number']}")).to_be_in_viewport()
    card.locator(".join").first.click()
    expect(card.locator(".verdict")).to_have_text(f"Merged into {first['similar'][0]}")


def test_nothing_moves_under_the_pointer(page, varied):
    page.set_viewport_size({"width": 800, "height": 700})
    number = next(each["number"] for each in varied.content["clusters"] if each["others"])
    card = page.locator(f"#cluster-{number}")
    card.get_by_label("Class, old or new").fill(max(varied.content["classes"], key=len))
    reject = card.locator(".reject")
    reject.scroll_into_view_if_needed()
    before = reject.bounding_box()
    page.mouse.click(before["x"] + 3, before["y"] + 3, delay=100)
    expect(card.locator(".verdict")).to_have_text("Rejected")
    assert reject.bounding_box() == before
    card.locator(".more").dblclick()
    expect(card.locator(".others .tile").first).to_be_visible()
    expect(card.locator(".verdict")).to_have_text("Rejected")
    expect(page.locator("#viewer")).to_be_hidden()


def test_the_large_view_is_of_the_original_and_strikes_nothing(page, varied):
    card, viewer = page.locator("article").first, page.locator("#viewer")
    card.locator(".typical .enlarge").first.click()
    image = varied.content["images"][str(varied.content["clusters"][0]["typical"][0])]
    expect(viewer.locator("h3")).to_have_text(image["name"])
    expect(viewer.locator("img")).to_have_js_property("naturalWidth", 40)
    expect(viewer.locator("dt")).to_contain_text(["Label", "Predicted", "Cluster"])
    expect(viewer).to_contain_text(image["label"])
    images = varied.content["images"].values()
    assert {each["label"].endswith("a sure label") for each in images if each["sure"]} == {True}
    expect(card.locator(".verdict")).to_have_text("")
    press(viewer, "Strike")
    expect(card.locator(".verdict")).to_have_text("1 struck")
