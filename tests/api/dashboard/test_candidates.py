from tests.support.gated import gated
from tests.support.pages import links_of, text_of


def test_a_candidate_s_waves_are_shown_as_one_and_each_case_links_to_its_runs(project, model, serve):
    gated(project, model, held_out=64)
    model.script = lambda r: r.input if r.body["model"] == "strong" and int(r.input.split()[-1]) % 4 == 0 else "No."
    web = serve()
    proposed = project.json("propose", "m", "--model", "strong", "--early-stop")
    page = web.get(f"/candidates/{proposed['candidate_id']}")
    assert all(words in text_of(page) for words in ("50 of 50", "after 50 of 64 cases"))
    to_runs = links_of(page, "/runs?")[:24]  # The cases that moved come from both waves.
    assert [len(links_of(web.get(link), "/runs/")) for link in to_runs] == [1] * 24
    machine = text_of(web.get("/machines/m"))
    assert ("50 held-out cases" in machine, "25 held-out cases" in machine) == (True, False)
