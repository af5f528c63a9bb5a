"""The list of commands. Each is a function, whose docstring is its help text."""

from cyclopts import App, Parameter

import foretell
from foretell.cli.demo import demo
from foretell.cli.deploying import calibrate, export, serve
from foretell.cli.distilling import distill
from foretell.cli.generating import chat, generate
from foretell.cli.labels import label, review, suggest
from foretell.cli.predicting import attention, compare, evaluate, predict
from foretell.cli.scoring import score
from foretell.cli.training import public_data, train

app = App(
    name="foretell",
    help="Train, fine-tune and inspect Transformer language models.",
    version=foretell.__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
)
_for_labels = predict, calibrate, compare, label, review, suggest, distill
_for_language_models = score, generate, chat
for command in demo, train, *_for_labels, *_for_language_models, attention, serve, export:
    app.command(command)
app.command(evaluate, name="eval")
app.command(public_data, name="data")
