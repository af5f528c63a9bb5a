"""Never run: `test_typing.py` has mypy read it.

mypy must accept each line, but for those with an `ignore`, which it must find to be needed.
"""

from pathlib import Path
from typing import assert_type

import foretell
from foretell.integrations.sklearn import TextClassifier

classifier = foretell.train("classify", "a.csv", base=Path("base"), epochs=2, text_column="body")
assert_type(classifier, foretell.Classifier)
assert_type(foretell.train("regress", data=[{"text": "a"}], decimal="comma"), foretell.Regressor)
assert_type(foretell.train("tag", Path("a.conll"), attention="causal"), foretell.Tagger)
assert_type(foretell.train("choose", "a.csv", recipe="gpt1", out="run"), foretell.Chooser)
language = foretell.train("lm", ["a"], lines=True, time="1m")
assert_type(language, foretell.LanguageModel)

assert_type(classifier.predict(["a"], threshold=0.5, explain=True)[0]["label"], str | None)
assert_type(next(classifier.predict_each(["a"], top_k=3))["probabilities"], dict[str, float])
assert_type(foretell.Regressor.load("run").predict(["a"])[0]["value"], float | None)
assert_type(foretell.Tagger.load("run").predict(["a"])[0]["entities"][0]["start"], int)
assert_type(foretell.Chooser.load("run").predict("a.csv")[0]["probabilities"], list[float])
classifier.evaluate("a.csv", label_column=["x", "y"])["accuracy"]
classifier.save("run")
foretell.load("run").predict(["a"], task="classify", label_words={"pos": "good"})
assert_type(foretell.Tagger.load("run", precision="int8"), foretell.Tagger)
assert_type(language.generate("a", reply=True, stop="\n").cut, bool)
assert_type(language.generate(samples=2), list[foretell.Generated])
assert_type(language.score("a", "b", by="word").perplexity, float)
assert_type(language.chat(system="a").send("b").cut, bool)
foretell.compare("a.csv", "one", Path("two"), label_column="y")
foretell.suggest(classifier, ["a"], count=1) + foretell.review("a.csv", base="base")
foretell.load("run").embed(["a"], max_tokens=8)
assert_type(TextClassifier(epochs=2).fit(["a"], [1]), TextClassifier)

classifier.embed(["a"], max_token=8)  # type: ignore[call-arg]
foretell.train("classify", "a.csv", epoch=2)  # type: ignore[call-overload]
foretell.train("classify", "a.csv", lines=True)  # type: ignore[call-overload]
foretell.train("classify", "a.csv", recipe="gpt1")  # type: ignore[call-overload]
classifier.predict(["a"], treshold=0.5)  # type: ignore[call-arg]
foretell.Regressor.load("run").predict(["a"], threshold=0.5)  # type: ignore[call-arg]
foretell.compare("a.csv", ["one", "two"], lable_column="y")  # type: ignore[call-arg]
language.generate("a", max_token=5)  # type: ignore[call-overload]
classifier.predict(["a"])[0]["value"]  # type: ignore[misc]
classifier.chat()  # type: ignore[attr-defined]
foretell.trian()  # type: ignore[attr-defined]
