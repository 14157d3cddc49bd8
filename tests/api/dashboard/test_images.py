"""Images on a run's page."""

from machine_core import Image
from tests.support.model_server import say


def test_a_run_shows_the_images_that_it_holds_and_loads_no_others(project, model, serve):
    shown = f'[Image.of(b"pixels"), Image(url="{model.url}/elsewhere.png")]'
    project.machine(code=f"@tool\ndef look():\n    return {shown}", settings="tools=[look]", cases=1)
    model.script = lambda request: "Seen." if request.tool_results else say(calls=[("look", {})])
    project.json("suite", "m")
    page = serve().get(f"/runs/{project.json('runs')[0]['id']}")
    assert f'<img src="{Image.of(b"pixels").url}"' in page.text and "elsewhere.png" not in page.text
    assert "img-src 'self' data:;" in page.headers["content-security-policy"]
