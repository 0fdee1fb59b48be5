"""What a notebook shows."""

import re
import time
from html.parser import HTMLParser

import pytest
from conftest import LIGHTS
from IPython.core.interactiveshell import InteractiveShell

import verger
import verger._notebook


def test_the_magic_defines_a_model() -> None:
    shell = InteractiveShell.instance()
    try:
        shell.run_line_magic("load_ext", "verger")
        shell.run_cell_magic("verger", "coin first", "(defquery first (sample (flip 0.25)))\n(defquery second (oops))")
        assert shell.user_ns["coin"].run()["result"].mean == [0.25]
        shell.run_cell_magic("verger", "", "(oops)")
        with pytest.raises(verger.Fault, match="<model>:2:2"):
            shell.user_ns["model"].run()
    finally:
        InteractiveShell.clear_instance()


def test_an_answer_shows_its_plots_and_keeps_its_styles_to_itself(doorway: verger.Model) -> None:
    answer = doorway.run({"readings": [{"light": light} for light in LIGHTS]})
    for html in [answer._repr_html_(), answer["open"]._repr_html_()]:
        assert "Exact posterior" in html and "<svg" in html and "<body" not in html
        assert re.fullmatch(r'(?s)<div class="verger"><style>\.verger \{.*\}</style>.*</div>', html)


def test_users_text_stays_text() -> None:
    tags: list[str] = []

    class Tags(HTMLParser):
        def handle_starttag(self, tag: str, _: object) -> None:
            tags.append(tag)

    text = "<script></h1><h2>Program</h2>"
    html = verger.compile("(predict x (sample (categorical {x 1, 2 1})))").run({"x": text})._repr_html_()
    Tags().feed(html)
    assert "script" not in tags and "pre" in tags


def test_long_work_shows_its_progress(capsys: pytest.CaptureFixture[str], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(verger._notebook, "PATIENCE", 0)
    slow = verger.compile("(defquery q (wait) (sample (flip 0.5)))", functions={"wait": lambda: time.sleep(0.15)})
    slow.run(populations=3, particles=1, progress=True)
    assert re.search(r"\[#+ +\] \d of 3 populations", capsys.readouterr().err)
    slow.run(populations=2, particles=1)
    assert capsys.readouterr().err == ""
