"""The HTML pages in a real browser that has no network."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import WORDS
from test_report import MARKUP, SPECIMEN, checkpoint, classified, make_log

import foretell
from foretell.analysis.compare import Answer, Trial, comparison
from foretell.data.text.records import Text
from foretell.files.tables import Record
from foretell.metrics.scores import Ratio, class_metrics
from foretell.reports.attention import Attention
from foretell.reports.results import write_evaluation, write_page
from foretell.reports.run import write_report

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


TOKENS = ["⟨start⟩", "one", " two", "three\n", "four", "five"]
MARKUP_TOKEN = MARKUP.replace(" ", "␣")
DARKEST = "rgb(11, 36, 81)"


@pytest.fixture
def visit(browser):
    """Open a file. It must ask for nothing else, raise no error, and run none of its text."""
    page = browser.new_page(offline=True)
    requests, errors, opened = [], [], set()
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def go(path):
        opened.add(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield go
    assert (set(requests), errors) == (opened, [])
    assert not any(frame.evaluate("window.ran || document.images.length") for frame in page.frames)
    page.close()


@pytest.fixture
def view(visit, tmp_path):
    def save_and_visit(attention, **choice):
        attention.save(tmp_path / "attention.html", **choice)
        return ready(visit(tmp_path / "attention.html"))

    return save_and_visit


def ready(page):
    page.locator("#viewer[aria-busy=false]").wait_for()
    return page


def looking_back(tokens, layers=2, heads=3):
    """Head h of layer n gives all its weight to the token 2n + h places back, around the end."""
    eye = np.eye(len(tokens), dtype=np.float32)
    maps = [[np.roll(eye, -2 * n - h, axis=1) for h in range(heads)] for n in range(layers)]
    return Attention(np.array(maps), tokens)


def test_layer_and_head_selection(view):
    page = view(looking_back(TOKENS))
    readout = page.locator("#readout > *")
    expect(readout).to_have_text(["five at 5 attends to", "100%five at 5"])
    page.select_option("#head", "1")
    expect(readout.last).to_have_text("100%four at 4")
    page.select_option("#layer", "1")
    expect(readout.last).to_have_text("100%␣two at 2")
    page.get_by_role("button", name="head 2").click()
    expect(readout.last).to_have_text("100%one at 1")
    expect(page.locator("#head")).to_have_value("2")
    reds = page.evaluate("[...map.getContext('2d').getImageData(0, 5, 6, 1).data]")[::4]
    assert np.argmin(reds) == 1
    page.select_option("#direction", "column")
    expect(readout).to_have_text(["five at 5 is attended to by", "100%three↵ at 3"])


def test_the_viewer_keeps_its_layer_after_back(view, visit, tmp_path):
    page = view(looking_back(TOKENS))
    page.select_option("#layer", "1")
    ready(page).select_option("#head", "1")
    (tmp_path / "other.html").write_text("<p>Another page", encoding="utf-8")
    visit(tmp_path / "other.html").go_back()
    expect(page.locator("#layer")).to_have_value("1")
    expect(page.locator("#readout > *").last).to_have_text("100%␣two at 2")


def test_the_viewer_names_its_model(view):
    page = view(replace(looking_back(TOKENS), model=MARKUP))
    expect(page.locator("h1")).to_have_text(f"Attention of {MARKUP}")


def test_hover_links_tokens_and_a_click_keeps_one(view):
    page = view(looking_back(TOKENS), layer=1, head=0)
    expect(page.locator("#layer option")).to_have_text(["1"])
    chosen = page.locator(".token[aria-selected=true]")
    page.hover("#token-3")
    expect(chosen).to_have_text("three↵")
    expect(page.locator("#token-1")).to_have_css("background-color", DARKEST)
    expect(page.locator("#links path")).to_have_count(1)

    page.click("#token-2")
    cell = page.locator("#cells").bounding_box()["width"] / 6
    page.hover("#cells", position={"x": 2.5 * cell, "y": 4.5 * cell})
    expect(page.locator("#readout > *")).to_have_text(["four at 4 attends to", "100%␣two at 2"])
    expect(page.locator(".partner")).to_have_text("␣two")
    page.hover("h1")
    expect(chosen).to_have_text("␣two")


def test_the_keyboard_does_it_all(view):
    page = view(looking_back(TOKENS))
    for key in "Tab", "ArrowDown", *["Tab"] * 6, "Home", "ArrowRight", "ArrowRight":
        page.keyboard.press(key)
    expect(page.locator("#readout > *")).to_have_text(["␣two at 2 attends to", "100%⟨start⟩ at 0"])


def test_any_token_stays_text(view):
    tokens = [MARKUP, "<!--", "<script>", "\x00\t\u202e", "Привет", "שלום", "עולם", "\U00016e40"]
    page = view(looking_back(tokens))
    shown = [MARKUP_TOKEN, "<!--", "<script>", r"\x00⇥\u202e", *tokens[4:7]]
    for place in ".token", "#queries > *", "#keys > *":
        *texts, rare = page.locator(place).all_text_contents()
        assert texts == shown
        assert rare in (tokens[-1], r"\u{16e40}")  # as the installed fonts allow


def test_a_long_text(view):
    page = view(looking_back([f" w{number}" for number in range(512)], layers=5, heads=9))
    page.select_option("#layer", "4")
    ready(page).select_option("#head", "8")
    page.hover("#token-500")
    expect(page.locator("#readout > *").last).to_have_text("100%␣w484 at 484")
    assert page.locator("#queries > *").count() <= 40
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_two_in_one_notebook(visit, tmp_path):
    outputs = [looking_back(tokens)._repr_html_() for tokens in (TOKENS, [MARKUP, "a", "b"])]
    notebook = tmp_path / "notebook.html"
    notebook.write_text('<meta charset="utf-8">' + "".join(outputs), encoding="utf-8")
    page = visit(notebook)
    first, second = map(ready, page.frames[1:])
    second.select_option("#head", "2")
    expect(second.locator("#readout > *").last).to_have_text(f"100%{MARKUP_TOKEN} at 0")
    expect(first.locator("#readout > *").last).to_have_text("100%five at 5")
    first.wait_for_function("document.documentElement.scrollHeight <= innerHeight")


def test_the_report(visit, tmp_path):
    run = checkpoint("classify", classified([MARKUP, '" onclick="', "Привет"]))
    write_report(tmp_path, run, make_log(300), SPECIMEN)
    page = ready(visit(tmp_path / "report.html"))
    expect(page.locator("#curves h3")).to_have_text(["Loss", "Validation scores", "Learning rate"])
    expect(page.locator("#mistakes td.prose")).to_have_text(MARKUP)
    expect(page.locator(".matrix [scope=row]").first).to_have_attribute("title", MARKUP)
    page.select_option("#layer", "1")
    ready(page).hover("#token-3")
    expect(page.locator("#readout > *").first).to_have_text("> at 3 attends to")
    page.set_viewport_size({"width": 380, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= innerWidth", timeout=5000)


def hostile(kind):
    """Every text, label and group holds markup, and the labels cannot be learned from the texts."""
    labels = [MARKUP, '" onmouseover="window.ran = 1']
    answers = {
        "classify": lambda index: {"label": labels[index % 2]},
        "several": lambda index: {"labels": labels[: index % 3]},
        "regress": lambda index: {"label": index},
        "tag": lambda index: {"spans": [{"start": 0, "end": 2 + 6 * (index % 2), "label": "<b>"}]},
        "choose": lambda index: {"context": MARKUP, "choices": labels, "label": index % 2},
        "lm": lambda index: {},
    }
    return [
        {"text": MARKUP, MARKUP: labels[index % 2], **answers[kind](index)} for index in range(12)
    ]


@pytest.mark.parametrize("kind", ["classify", "several", "regress", "tag", "choose", "lm"])
def test_an_evaluation_keeps_hostile_text_as_text(visit, tmp_path, kind):
    task, records = kind.replace("several", "classify"), hostile(kind)
    small = {"base": "scratch", "layers": 1, "width": 16, "steps": 1}
    small |= {"label_kind": "text"} if kind == "classify" else {}
    valid = [
        row | dict.fromkeys(row.keys() & {"text", "context"}, f"{MARKUP} too") for row in records
    ]
    model = foretell.train(task, records, valid=valid, out=tmp_path / "run", **small)
    model.evaluate(records, group_by=MARKUP, report=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator("h2").first).to_have_text(f"By {MARKUP}")
    expect(page.locator("#groups td:first-child").last).to_have_text(MARKUP)
    expect(page.locator("#terms dt").first).to_have_text("loss")
    assert page.locator("b:not(#opening > p > b), [onmouseover]").count() == 0
    assert page.locator("script").count() == (kind != "lm")  # which shows the mistakes
    if kind != "lm":
        expect(page.locator("#mistakes")).to_contain_text("window.ran")
    if kind not in ("lm", "tag"):  # which may have found no entity
        expect(page.locator("#reliability circle").first).to_be_visible()
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_matrix_of_77_classes_fits_the_page(visit, tmp_path):
    labels = [f"{index}_{'_'.join(WORDS[:9])}" for index in range(77)]
    wanted = [index % 77 for index in range(3000)]
    predicted = [(index + (index % 7 == 0)) % 77 for index in range(3000)]
    metrics = class_metrics(labels, wanted, predicted)
    write_evaluation(tmp_path / "page.html", metrics, title="A classifier", data=MARKUP)
    page = visit(tmp_path / "page.html")
    expect(page.locator("h1")).to_have_text(f"A classifier on {MARKUP}")
    expect(page.locator(".matrix [scope=row]")).to_have_count(77)
    assert page.locator("#confusion .scroll").evaluate("it => it.scrollWidth <= it.clientWidth")
    cell = page.locator(".matrix .wrong").first
    expect(cell).to_have_attribute("title", f"{labels[0]} → {labels[1]}: 39")
    assert cell.bounding_box()["width"] >= 11


def test_a_class_a_pair_and_a_cell_lead_to_all_of_their_mistakes(visit, tmp_path):
    labels = [f"{name}_{'long_' * 12}" for name in "abcd"]
    cases = [(0, 1)] * 600 + [(1, 2)] * 30 + [(2, 0)] * 2 + [(3, 3)] * 68
    metrics = {"examples": 700} | class_metrics(labels, *zip(*cases, strict=True))
    metrics["mistakes"] = [
        {"where": f"line {index}", "text": "x" * 300, "confidence": 0.9}
        | {"label": labels[true], "predicted": labels[predicted]}
        for index, (true, predicted) in enumerate(cases[:632])
    ]
    write_evaluation(tmp_path / "page.html", metrics, title="A classifier", data="a.csv")
    page = visit(tmp_path / "page.html")
    rows = page.locator("#mistakes tbody tr:not([hidden]) .where")
    expect(page.locator("#total")).to_contain_text("632 of 700 rows are wrong. All are listed")
    expect(rows).to_have_count(25)
    confidence = page.locator("#mistakes td.number").first.bounding_box()
    assert confidence["x"] + confidence["width"] <= page.viewport_size["width"] == 1280

    page.locator(".matrix .wrong a").last.click()
    expect(rows).to_have_text(["line 630", "line 631"])
    expect(rows.first).to_be_in_viewport()
    page.locator("#classes").get_by_role("link", name=labels[2]).click()
    expect(rows).to_have_text([f"line {index}" for index in range(600, 632)])
    page.go_back()
    expect(rows).to_have_count(2)
    page.locator("#pairs").get_by_role("link", name="600").click()
    page.get_by_role("button", name="Show 100 more").click()
    expect(rows).to_have_count(600)
    expect(page.locator("#more")).to_be_hidden()
    page.select_option("#topic", label=f"{labels[1]} (630)")
    expect(page.locator("#more")).to_have_text("Show 130 more")


def test_a_comparison_leads_from_a_class_to_its_rows(visit, tmp_path):
    def answers(labels):
        items = [Text((f"{MARKUP} {at}",), "", Record(f"line {at}", {}, {})) for at in range(6)]
        sides = ([{(0, 0, names[index])} for index in side] for side in ("aabbcc", labels))
        found = list(map(Answer, items, *sides))
        right = np.array([row.wanted == row.found for row in found])
        return Trial(Ratio("accuracy", right, np.ones(6)), [], [False] * 6, 1, 1, 1, found, True)

    names, models = {"a": MARKUP, "b": "broken", "c": "c"}, ["old" + MARKUP, "new", "newer"]
    classes = [{MARKUP, "broken"}, None, None]
    result = comparison(models, list(map(answers, ["aabbbb", "abbbcc", "aabbcc"])), classes)
    write_page(
        tmp_path / "a.html", "comparison.html", result=result | {"data_changes": {}}, data=MARKUP
    )
    page = visit(tmp_path / "a.html")
    opening, shown = page.locator("#opening"), page.locator("#mistakes tbody tr:visible")
    expect(opening).to_contain_text("These rows cannot tell which model is better.")
    expect(opening).to_contain_text(f"goes from 66.7% with old{MARKUP} to 83.3% with new: +16.7")
    expect(opening).to_contain_text("lacks 1 class of the data: c.")
    expect(shown).to_have_count(6)
    page.locator(".changes").first.get_by_role("link", name=MARKUP).click()
    expect(shown).to_have_count(1)
    expect(shown.locator("td:not(.where)")).to_have_text([f"{MARKUP} 1", MARKUP, MARKUP, "broken"])
    opening.get_by_role("link", name="2 rows").first.click()
    expect(shown.locator(".where")).to_contain_text(["line 4", "line 5"])
    page.go_back()
    expect(shown).to_have_count(1)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_menu_of_mistakes_keeps_the_focus(visit, tmp_path):
    cases = [(0, 1), (1, 2), (1, 2), (2, 2)]
    metrics = {"examples": 4} | class_metrics("abc", *zip(*cases, strict=True))
    metrics["mistakes"] = [
        {"where": f"line {index}", "text": "x", "label": "abc"[true], "predicted": "abc"[predicted]}
        for index, (true, predicted) in enumerate(cases[:3])
    ]
    write_evaluation(tmp_path / "page.html", metrics, title="A classifier", data="a.csv")
    page = visit(tmp_path / "page.html")
    menu, rows = page.locator("#topic"), page.locator("#mistakes tbody tr:visible")
    menu.focus()
    for count in 1, 3, 2:  # the mistakes of a, b and c
        page.keyboard.press("ArrowDown")
        expect(rows).to_have_count(count)
        expect(menu).to_be_focused()
    page.go_back()
    expect(rows).to_have_count(3)
    expect(menu.locator("option:checked")).to_have_text("b (3)")
