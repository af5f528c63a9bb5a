"""Whole jobs in Chromium, by keyboard alone, and marking with the mouse."""

import json

import pytest
from labelling_jobs import coloured, job_on, read_csv

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = "<img src=x onerror=window.ran=1>"


@pytest.fixture
def tab_on(browser):
    """Afterwards, no tab has had an error, run a user's markup, or asked another server."""
    context, errors, urls, asked = browser.new_context(), [], [], []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("request", lambda request: asked.append(request.url))

    def new_tab(job):
        urls.append(job.url)
        (page := context.new_page()).goto(job.url)
        page.locator("nav [aria-current]").wait_for()
        return page

    yield new_tab
    assert not errors and all(url.startswith(tuple(urls)) for url in asked)
    assert not any(page.locator("img").count() for page in context.pages)
    context.close()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def name(page, key, text):
    press(page, key)
    page.keyboard.insert_text(text)
    press(page, "Enter")


def has_labels(page, count):
    expect(page.locator("#counts")).to_contain_text(f"{count} label")


def merge(page, place, into):
    """On the screen of classes, Tab leads from the last link past Undo to each name."""
    press(page, "c")
    while not page.evaluate("document.activeElement.matches('#class-list input')"):
        press(page, "Tab")
    press(page, *["Tab"] * place)
    page.keyboard.insert_text(into)
    expect(page.get_by_role("button", name="Merge")).to_be_visible()
    press(page, "Enter")
    expect(page.locator("#message")).to_contain_text("Merged")


def test_a_job_of_classes(tab_on, encoders, tmp_path):
    rows = [{"text": f"שלום {row['text']} {MARKUP}"} for row in coloured(30)]
    names, out = {"red": MARKUP, "green": "ירוק", "blue": "blue"}, tmp_path / "labels.csv"
    with job_on(rows, out, encoders["bert"].folder) as job:
        page, given = tab_on(job), {}
        expect(page.locator(".group li").first).to_contain_text(MARKUP)
        press(page, "Enter")
        text, choices = page.locator("#text"), page.locator("#choices bdi")
        expect(text).to_have_css("direction", "rtl")
        for count in range(1, 12):
            shown = text.inner_text()
            wanted, offered = names[shown.split()[1]], choices.all_inner_texts()
            if count % 5 == 0:
                expect(page.locator("#random")).to_be_visible()
                assert offered == sorted(offered)
            if wanted not in offered:
                name(page, "n", wanted)
            elif count == 7:
                name(page, "/", wanted[1:3])
            else:
                press(page, str(offered.index(wanted) + 1))
            has_labels(page, count)
            given[shown] = wanted
        expect(page.locator("#label-screen svg")).to_be_visible()

        shown = text.inner_text()
        press(page, "0")
        has_labels(page, 12)
        press(page, "u")
        expect(text).to_have_text(shown)
        page.reload()
        expect(text).to_have_text(shown)

        other = tab_on(job)
        press(other, "s")
        expect(other.locator("#counts")).to_contain_text("1 skipped")
        with page.expect_response("**/action") as refused:
            press(page, "1")  # for the text that this tab still shows
        assert refused.value.status == 409
        expect(page.locator("#message")).to_contain_text("Another tab")
        expect(text).to_have_text(other.locator("#text").inner_text())
        assert {row["text"]: row["label"] for row in read_csv(out)}.items() <= given.items()

        merge(page, 1, "ירוק")
        press(page, "l", "m", "1", "2")
        both = text.inner_text()
        press(page, "Enter")
        has_labels(page, 12)
        press(page, "f")
        expect(page.locator("#commands")).to_contain_text("foretell train classify")
    saved = read_csv(out) + read_csv(tmp_path / "labels-test.csv")
    expected = {text: {label.replace("blue", "ירוק")} for text, label in given.items()}
    found = {row["text"]: set(json.loads(row["label"])) for row in saved}
    assert found == expected | {both: {MARKUP, "ירוק"}}


def test_a_job_of_entities(tab_on, encoders, tmp_path):
    # This encoder knows no digit, so it reads all texts alike and its suggestions are certain.
    texts = [f"👩‍👩‍👧 שלום red cat sat <b> on {at}" for at in range(1, 15)]
    out = tmp_path / "labels.jsonl"
    with job_on(texts, out, encoders["bert"].folder, task="tag") as job:
        page = tab_on(job)
        marks, suggestions = page.locator("mark:not(.suggested)"), page.locator("mark.suggested")
        # The text runs from right to left, so the left arrow leads to the next word.
        select = "Home", "ArrowLeft", "ArrowLeft", "Shift+ArrowLeft"
        press(page, "Enter", *select)
        name(page, "n", MARKUP)
        name(page, "n", "verb")  # the next word is selected by now
        expect(marks.locator("small")).to_have_text([MARKUP, "verb"])
        for count in 1, 2, 3:
            job.get("progress")  # so that the probe has seen all but the last
            press(page, "Enter")
            has_labels(page, count)
            if count < 3:
                press(page, *select, "1", "Home", *["ArrowLeft"] * 4, "2")
        expect(suggestions).to_have_count(2)
        press(page, "a", "x")
        expect(page.locator("mark")).to_have_count(1)
        press(page, "u", "u", "y")
        expect(marks).to_have_count(2)
        press(page, "Enter")
        has_labels(page, 4)
        expect(page.locator("#random")).to_be_visible()
        expect(suggestions).to_have_count(0)
        press(page, "u")
        has_labels(page, 3)
        expect(marks).to_have_count(2)

        page.reload()
        expect(suggestions).to_have_count(2)
        press(page, "Enter")  # with suggestions that nobody accepted
        has_labels(page, 4)
        other = tab_on(job)
        other.locator(".word").nth(3).drag_to(other.locator(".word").nth(2))
        other.get_by_role("button", name="verb").click()
        press(other, "Enter")
        has_labels(other, 5)
        page.evaluate("dispatchEvent(new Event('focus'))")
        has_labels(page, 5)
        merge(page, 1, MARKUP)
        press(page, "f")
        expect(page.locator("#commands")).to_contain_text("foretell train tag")

    def spans_in(path):
        rows = map(json.loads, path.read_text("utf-8").splitlines())
        return [[tuple(span.values()) for span in row["spans"]] for row in rows]

    both = [(11, 18, "red cat", MARKUP), (19, 22, "sat", MARKUP)]
    assert spans_in(out) == [both, both, both, []]
    assert spans_in(tmp_path / "labels-test.jsonl") == [both[:1]]
