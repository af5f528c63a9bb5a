"""Story Cloze through fastai's own optimiser and one-cycle schedule.

Usage: python examples/fastai_story_cloze.py STORYCLOZE_FOLDER OUT
"""

import sys
from pathlib import Path

from foretell.integrations.fastai import learner

data, out = map(Path, sys.argv[1:])
if out.exists():
    sys.exit(f"{out} already exists. Name a new folder.")

learn = learner("choose", data / "train.csv", valid=data / "valid.csv")
learn.fit_one_cycle(1, slice(2e-3))  # the head at this rate, and the blocks at a tenth of it
model = learn.save_run(out)
print(f"Test accuracy: {model.evaluate(data / 'test.csv')['accuracy']:.2%}")
