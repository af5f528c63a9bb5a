"""Serving a model that reads feature columns."""

import pytest
from conftest import FIXTURES, assert_close, prose
from test_serve import predictor_of, serving

import foretell

SHOPS = "north", "<b>south</b>"
ROWS = [
    {"note": prose(5, at), "price": at % 11, "shop": SHOPS[at % 2], "label": at % 11 + at % 2 * 9}
    for at in range(40)
]


@pytest.fixture(scope="module")
def model():
    columns = {"text_column": "note", "feature_column": ["price", "shop"]}
    return foretell.train("regress", ROWS, base=FIXTURES / "random-bert", steps=1, **columns)


@pytest.fixture(scope="module")
def client(model):
    with serving(predictor_of(model)) as client:
        yield client


def test_the_answers_are_those_of_predict(client, model):
    rows = [*ROWS, {"note": "", "price": None, "shop": None}]
    assert_close(client.post("/predict", json={"texts": rows}).json(), model.predict(rows))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("a cat", "no column 'price'"),
        ({"note": "a", "price": 1}, "no column 'shop'"),
        ({"note": "a", "price": "dear", "shop": "north"}, "'dear' in 'price' is not a number"),
    ],
)
def test_a_bad_record_is_refused_with_an_example(client, record, cause):
    reply = client.post("/predict", json={"texts": [record]})
    assert reply.status_code == 422 and cause in reply.json()["detail"]
    assert '"shop": "north"' in reply.json()["detail"]


def test_the_schema_names_the_columns(client):
    route = client.get("/openapi.json").json()["paths"]["/predict"]["post"]
    body = route["requestBody"]["content"]["application/json"]
    record = body["schema"]["properties"]["texts"]["items"]
    assert record["required"] == ["note", "price", "shop"]
    assert record["properties"]["shop"]["examples"] == list(SHOPS)
    assert client.post("/predict", json=body["example"]).status_code == 200
    assert client.get("/docs").status_code == 200


def test_the_page_has_a_field_for_each_column(client, model, browser):
    page, row = browser.new_page(), {"note": "a cat", "price": "3.5", "shop": SHOPS[1]}
    page.goto(str(client.base_url))
    for name, value in row.items():
        page.get_by_label(name, exact=True).fill(value)
    page.keyboard.press("Enter")
    shown = float(page.locator(".verdict").inner_text())
    assert shown == pytest.approx(model.predict([row])[0]["value"], rel=1e-4)
    assert page.locator("option").last.get_attribute("value") == SHOPS[1]
