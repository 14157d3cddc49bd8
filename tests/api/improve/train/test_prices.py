"""Tinker's price list, and `machine prices`."""

import json
import threading
from decimal import Decimal
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from machine_core.models.prices import Price
from machine_core.models.providers.tinker.price_list import parse
from tests.support.seeded import seeded

ROW = {"tinker_id": "new/model", "prefill": "$3.00", "cached_prefill": "$0.60", "sample": "$4.50", "train": "$7"}


@pytest.fixture
def listing(project, model, tmp_path):
    """The file that is served as Tinker's list."""
    (path := tmp_path / "models.json").write_text(json.dumps([ROW]))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/models.json"
        project.env |= {"TINKER_PRICES_URL": url, "TINKER_OPENAI_BASE_URL": model.url}
        yield path
        server.shutdown()


def test_the_list_is_read_at_the_first_need_and_then_only_when_asked(project, listing):
    def table(*options):
        return {row.pop("model"): row for row in project.json("prices", *options)}

    def cost(name):
        return project.json("suite", "m", "--harness", "tinker", "--model", name)["spent"]

    project.machine(cases=1)
    assert cost("m") == 200_000
    assert "new/model" not in table()
    assert cost("new/model") == 525_000
    listing.write_text(json.dumps([ROW | {"sample": "$6"}]))
    assert cost("new/model") == 525_000

    prices = table("--update")
    assert prices["new/model"].pop("source").startswith("Tinker's list, read 20")
    assert prices["new/model"] == {"input": 3, "cached_input": 0.6, "output": 6, "train": 7}
    assert (prices["m"]["source"], prices["Qwen/Qwen3-8B"]["train"]) == ("machine.toml", None)

    listing.write_text("<html>")
    assert "Cannot read Tinker's prices" in project.json("prices", "--update", code=2)["error"]
    assert cost("new/model") == 600_000


@pytest.mark.parametrize("odd", ["$1.87 $0.93", "$1,5", "-1", "N/A", "NaN", "", None, True])
def test_an_odd_price_is_unknown_rather_than_misread(odd):
    assert parse([ROW | {"train": odd}])["new/model"].train is None
    assert parse([ROW | {"sample": odd}]) == {}


VALUES = st.none() | st.text("$0123456789.x", max_size=12) | st.floats() | st.lists(st.integers(), max_size=1)


@settings(seeded, max_examples=50, suppress_health_check=list(HealthCheck))
@given(st.lists(VALUES | st.dictionaries(st.sampled_from(list(ROW)), VALUES), max_size=4))
def test_no_row_spoils_the_others(rows):
    assert parse([*rows, ROW])["new/model"].output == Decimal("4.5")


def test_a_model_that_costs_only_to_train_is_not_free():
    assert not Price(input=0, output=0, train=1).is_free
