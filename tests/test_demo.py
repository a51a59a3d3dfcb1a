"""`make demo` prints scores and named inputs, and writes its report."""

import re
import runpy


def test_the_demo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_module("benchmarks.demo", run_name="__main__")
    printed = capsys.readouterr().out
    paper, cancer = re.findall(r"accuracy ([\d.]+)%, log-loss ([\d.]+)", printed)
    assert float(paper[0]) > 79 and float(paper[1]) < 0.45
    assert float(cancer[0]) > 94 and float(cancer[1]) < 0.15
    assert re.search(r"One of these matters, .*texture", printed)
    assert "texture" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Bend: x0, x1, x2\n" in printed and "Act together: x0 and x1\n" in printed
    page = (tmp_path / "curves.html").read_text(encoding="utf-8")
    assert re.search(r"falls until about 0\.[45]\d, then rises", page)
