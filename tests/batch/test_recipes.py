"""Run by `make test-batch`, without conftest.py: the manual's recipes, on two local workers."""

import os
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foretell

ROOT = Path(__file__).parents[2]
COLOURS = "red", "green", "blue"
WORDS = "the a cat dog bird sat ran flew on under mat tree".split()

# These start the workers. Each recipe then finds them running.
START = {
    "Ray Data": """
import os, ray
ray.init(
    address="local",
    num_cpus=2,
    resources={"TPU": 0},
    include_dashboard=False,
    object_store_memory=100_000_000,
    _node_ip_address="127.0.0.1",
    _temp_dir=os.environ["HOME"],
)
""",
    "Spark": """
from pyspark.sql import SparkSession
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.files.maxPartitionBytes": "4m",  # so each file is a partition
}
SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
""",
}
STAY_ON_THIS_MACHINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, Ray then binds to loopback alone
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
# Every Python process imports this. It notes each reading of the model's tokenizer.
NOTE_READS = """
import os, sys

def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith("tokenizer.json") and arguments[1] == "r":
        if sys._getframe(1).f_globals["__name__"].startswith("pathlib"):
            with open(os.environ["READS"], "a") as file:
                print(os.getpid(), file=file)

sys.addaudithook(note)
"""


def rows(count, seed):
    draw = random.Random(seed)
    colours = draw.choices(COLOURS, k=count)
    return [{"text": " ".join([*draw.choices(WORDS, k=4), c]), "label": c} for c in colours]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    place = tmp_path_factory.mktemp("models")
    options = {"base": ROOT / "tests" / "fixtures" / "random-bert", "steps": 40, "lr": 5e-3}
    model = foretell.train("classify", rows(90, 0), out=place / "run", **options)
    model.export(place / "export", format="onnx")
    return place


def write_messages(folder):
    """Write one partition in each file, and return all of their texts."""
    partitions = [[row["text"] for row in rows(3000, seed)] for seed in range(6)]
    partitions[0][:3] = None, "", " "
    partitions += [[], [None, None], []]
    folder.mkdir()
    texts = []
    for number, own in enumerate(partitions):
        ids = pa.array(range(len(texts), len(texts) + len(own)), pa.int64())
        table = pa.table({"id": ids, "text": pa.array(own, pa.string())})
        pq.write_table(table, folder / f"{number}.parquet")
        texts += own
    return texts


def recipe(title):
    manual = (ROOT / "docs" / "batch.md").read_text(encoding="utf-8")
    return re.search(rf"## {title}\n+```python\n(.*?)```", manual, re.DOTALL)[1]


@pytest.mark.parametrize("kind", ["run", "export"])
@pytest.mark.parametrize("title", START)
def test_the_recipe_gives_predicts_labels_and_each_worker_loads_once(models, tmp_path, title, kind):
    texts = write_messages(tmp_path / "messages")
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "banking").symlink_to(models / kind)
    (tmp_path / "sitecustomize.py").write_text(NOTE_READS, encoding="utf-8")
    with tempfile.TemporaryDirectory() as home:  # a short path, since Ray's sockets go there
        # Without this file Ray asks the clouds' metadata servers, even with its reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n", encoding="utf-8")
        own = {
            "HOME": home,
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT / "src")]),
            "READS": str(tmp_path / "reads"),
        }
        subprocess.run(
            [sys.executable, "-c", START[title] + recipe(title)],
            cwd=tmp_path,
            env=os.environ | STAY_ON_THIS_MACHINE | own,
            check=True,
            timeout=600,
        )

    written = pq.read_table(tmp_path / "labelled").sort_by("id")
    expected = [answer["label"] for answer in foretell.load(models / kind).predict(texts)]
    assert set(expected) == {*COLOURS, None}
    assert written["text"].to_pylist() == texts
    assert written["label"].to_pylist() == expected
    reads = Counter((tmp_path / "reads").read_text(encoding="utf-8").split())
    in_one_load, *in_each_worker = reads.values()  # the driver comes first
    assert len(in_each_worker) >= 2 and set(in_each_worker) == {in_one_load}
