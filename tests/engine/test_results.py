"""`tilewright report`, in a real browser, and `tilewright compare`."""

import json
import shutil
from pathlib import Path

import pytest
from support import AWKWARD, ROOT, run_python

from tilewright.engine.results.read import read_results

RECORDS = ROOT / "benchmarks/records"
MARKUP = f'<img src=x onerror="document.title=1"></td>{{{{ 7 * 7 }}}} {AWKWARD}'
OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def bench_record(name, time_us, noise=0.01, **more):
    figures = {"time_us": time_us, "noise": noise, "gb_s": 1.0, "copy": {"time_us": 9.0}}
    peers = {"pytorch": {"time_us": 30.0}, "jax": {"skipped": MARKUP}}
    head = {"name": name, "workload": {"family": "pool", "batch": 1}, "instance": "i", "verified": True}
    return head | figures | {"peers": peers} | more


def write_bench(path, *records, device="H100"):
    header = {"format": "tilewright-bench", "format_version": 1, "device": {"name": device}}
    Path(path).write_text(json.dumps(header | {"results": records, "summary": {}}, indent=1))


def sweep_record(problem, milliseconds, **knobs):
    head = {"key": "k", "name": f"tile{list(knobs.values())}", "problem": problem, "workload": {}}
    head |= {"work": "w", "device": "H100", "same_as": None, "verified": bool(milliseconds)}
    figures = {"status": "ok", "latency_ms": milliseconds, "tflops": 0.0, "noise": 0.0, "bandwidth_gb_s": 1.0}
    outcome = figures if milliseconds else {"status": "crash", "message": MARKUP}
    return head | {"config": {"variant": "tile", **knobs}} | outcome


def write_journal(path, *records):
    header = {"format": "tilewright-sweep", "format_version": 1, "settings": {"device": "H100"}}
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in (header, *records)))


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def report(tilewright, browser):
    """Opens the report of some files. It may load nothing else, and log no error."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)

    def open_report(line):
        assert tilewright(f"report {line}").code == 0
        page.goto(Path("report.html").resolve().as_uri())
        return page

    yield open_report
    assert events == [page.url]
    page.close()


def test_bars_show_the_share_of_copy(report):
    wrong = bench_record("broken", 1, verified=False, mismatch="the value at (0, 1)")
    write_bench("b.json", bench_record("stem", 10.0), bench_record("head", 45.0), wrong)
    page = report("b.json")
    stem = page.locator("[data-case]", has_text="stem")
    track, mark = (stem.locator(each).first.bounding_box() for each in (".track", ".mark"))
    shares = [bar.bounding_box()["width"] / (mark["x"] - track["x"]) for bar in stem.locator(".bar").all()]
    assert shares == pytest.approx([0.9, 0.3], abs=0.01)
    assert page.locator(".summary tbody tr").inner_text().split() == ["pool", "2", "0.42", "1.41x"]
    assert page.locator("small.bad").inner_text() == "0.67x the fastest peer"
    assert "the value at (0, 1)" in page.locator(".failures").inner_text()
    page.fill("#filter", "STEM")
    assert [each.is_visible() for each in page.locator("[data-case]").all()] == [False, True, False]


def test_winners_knob_effects_and_failures(report):
    times = {("a", 1, 1): 1, ("a", 1, 2): 4, ("a", 2, 1): 2, ("a", 2, 2): 2, ("b", 1, 1): 80, ("b", 2, 1): 10}
    times["b", 2, 2] = None
    write_journal(
        "s.jsonl", *(sweep_record(p, ms, vector=v, warps=w, rank=2) for (p, v, w), ms in times.items())
    )
    page = report("s.jsonl")
    assert page.locator(".knob caption").all_inner_texts() == ["tile: vector", "tile: warps"]
    rows = [row.split() for row in page.locator(".knob tbody tr").all_inner_texts()]
    assert rows[:2] == [["1", "0.35", "0.28", "3"], ["2", "0.71", "0.71", "3"]]
    assert rows[2:] == [["1", "1.00", "0.75", "2"], ["2", "0.50", "0.38", "2"]]
    assert "tile[2, 1, 2]: 10.0 ms" in page.locator(".ranking summary").nth(1).inner_text()
    page.locator(".ranking summary").first.click()
    assert page.locator(".ranking tbody tr:visible").count() == 4
    assert "crash" in page.locator(".failures").inner_text()


def with_resources(record, registers, spill_bytes=0):
    used = {"registers": registers, "spill_bytes": spill_bytes, "shared_bytes": 2048}
    return record | {"copy_ms": 0.9, "resources": used}


def test_a_sweep_shows_why_an_instance_won(report):
    runs = [(1, 40, 0), (2, 20, 0), (4, 80, 96)]
    write_journal("s.jsonl", *(with_resources(sweep_record("a", ms, v=ms), *used) for ms, *used in runs))
    page = report("s.jsonl")
    assert "0.90 of copy; 40 registers, 0 B spilled, 2,048 B shared" in page.inner_text(".ranking summary")
    page.click(".ranking summary")
    assert page.locator(".ranking tbody tr").last.inner_text().split()[-5:-1] == ["0.23", "80", "96", "2,048"]
    centres = {}
    for dot in page.locator(".plot circle").all():
        box = dot.bounding_box()
        centres[dot.text_content()[5]] = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    (x1, y1), (x2, y2), (x4, y4) = (centres[each] for each in "124")
    assert (x2 < x1, y2 < y1) == (True, True)
    assert [(x4 - x1) / (x1 - x2), (y2 - y4) / (y1 - y2)] == pytest.approx([2, 2], abs=0.02)
    assert [page.text_content(f".plot .{kind}")[:7] for kind in ("fastest", "spills")] == [
        "tile[1]",
        "tile[4]",
    ]


def test_two_runs_of_one_device_are_side_by_side(report, tilewright):
    write_bench("a.json", bench_record("same", 10), bench_record("worse", 10), bench_record("gone", 10))
    write_bench("b.json", bench_record("same", 10), bench_record("worse", 20))
    write_bench("c.json", bench_record("same", 10), device="A100")
    page = report("a.json c.json b.json")
    assert page.locator(".comparison .verdict").all_inner_texts() == ["slower", "within noise", "missing"]
    worse = page.locator(".comparison tbody tr").first
    before, after = (bar.bounding_box() for bar in worse.locator(".bar").all())
    assert after["width"] / before["width"] == pytest.approx(2, abs=0.02)
    assert all(words in worse.inner_text() for words in ("10.0 µs", "20.0 µs", "+100.0%"))

    page.set_viewport_size({"width": 390, "height": 800})
    verdict = worse.locator(".verdict").bounding_box()
    assert verdict["x"] + verdict["width"] <= 390
    assert tilewright("compare a.json b.json -o c.html").code == 1
    assert tilewright("compare a.json b.json -o c.html --threshold 150 --json").json["cases"]
    page.set_content(Path("c.html").read_text())
    assert page.locator(".comparison .verdict").all_inner_texts() == [
        "within noise",
        "within noise",
        "missing",
    ]


def test_a_build_with_no_sweep_shows_its_resources(report, tilewright, release_files):
    (entry,) = json.loads(Path("sm_90_build/manifest.json").read_text())["instances"].values()
    figures = [str(entry["kernels"][0][key]) for key in ("registers", "spill_bytes", "shared_bytes")]
    assert report("sm_90_build").inner_text(".resources tbody tr").split()[1:] == figures
    tilewright("compare sm_90_build cpu_build").assert_refused("tilewright sweep sm_90_build")


def test_users_words_stay_text(report):
    write_bench("b.json", bench_record(MARKUP, 10.0), device=MARKUP)
    write_journal("s.jsonl", sweep_record(MARKUP, 1, **{MARKUP: MARKUP}), sweep_record(MARKUP, None))
    page = report("b.json s.jsonl --title '</title><b>T'")
    assert (page.title(), page.locator("img").count(), page.locator("script").count()) == (
        "</title><b>T",
        0,
        1,
    )
    assert page.locator("h2").first.text_content() == MARKUP
    assert MARKUP in page.locator(".failures").text_content()


def test_the_published_records_fit_a_phone(report):
    page = report(f"'{RECORDS}/h100.json' '{RECORDS}/h100-models.json'")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("[data-case]").count() == 79 + 142


def test_real_results_read_the_same_in_every_form(tilewright):
    config = {
        "tile_config": {"side": {"values": [8, 32]}},
        "problems": [{"shape": [100, 90], "perm": [1, 0]}],
    }
    Path("c.json").write_text(json.dumps(config))
    tilewright("sweep transpose --config c.json --device cpu --repeat 2 --flush-cache=false --json r.json")
    Path("wide.json").write_text(Path("r.json").read_text(), "utf-16", newline="\r\n")
    Path("edited.jsonl").write_text(Path("sweep.jsonl").read_text() + "\n", "utf-8-sig", newline="\r\n")
    first, *others = (read_results(Path(name)) for name in (".", "r.json", "wide.json", "edited.jsonl"))
    assert [case.knobs["side"] for case in first.cases] == [8, 32]
    assert [(each.cases, each.damage) for each in others] == [(first.cases, "")] * 3
    assert "2 within noise" in tilewright("compare sweep.jsonl r.json").out


def test_every_cut_of_a_journal_keeps_its_whole_records(tilewright):
    write_journal("whole", *(sweep_record(name, 2.0) for name in "abc"))
    text, counts = Path("whole").read_text(), []
    for end in range(0, len(text), 13):
        Path("cut").write_text(text[:end])
        finished = tilewright("compare cut cut")
        counts.append(finished.out.count("within noise ") if finished.code == 0 else 0)
        assert "cut" in finished.err or text[:end].strip().endswith("}")
    assert (counts == sorted(counts), {0, 1, 2} <= set(counts)) == (True, True)


@pytest.mark.parametrize("damage", [b"\xff\0\0", b"}]"])
def test_a_torn_line_in_the_middle_of_a_journal(tilewright, damage):
    write_journal("a.jsonl", sweep_record("a", 1.0), sweep_record("b", 2.0), sweep_record("c", 3.0))
    Path("b.jsonl").write_bytes(Path("a.jsonl").read_bytes().replace(b'"latency_ms": 2.0', damage))
    assert [case.problem for case in read_results(Path("b.jsonl")).cases] == ["a", "c"]
    assert "b.jsonl is damaged at line 3" in tilewright("report b.jsonl").err
    assert "b.jsonl is damaged" in Path("report.html").read_text()
    finished = tilewright("compare a.jsonl b.jsonl")
    assert (finished.code, "a regression could be hidden" in finished.err) == (2, True)


WRONG = {"verified": False, "mismatch": "m"}


@pytest.mark.parametrize(
    ("before", "after", "verdict", "code"),
    [
        ({}, {"time_us": 104}, "within noise", 0),
        ({}, {"time_us": 106}, "slower", 1),
        ({}, {"time_us": 94}, "faster", 0),
        ({"noise": 0.3}, {"time_us": 140, "noise": 0.4}, "within noise", 0),
        ({"noise": 0.3}, {"time_us": 160, "noise": 0.4}, "slower", 1),
        ({}, {"time_us": 200, "instance": "other"}, "slower", 1),
        ({}, WRONG, "broken", 1),
        (WRONG, {}, "fixed", 0),
        (WRONG, WRONG, "still failing", 0),
        ({}, {"time_us": 200, "workload": {"family": "pool", "batch": 2}}, "other workload", 0),
        ({}, {"name": "renamed"}, "missing", 0),
    ],
)
def test_verdicts(tilewright, before, after, verdict, code):
    for path, change in (("a.json", before), ("b.json", after)):
        write_bench(path, bench_record("case", 100) | change, bench_record("same", 1))
    finished = tilewright("compare a.json b.json --json")
    assert (json.loads(finished.out)["cases"][0]["verdict"], finished.code) == (verdict, code)
    assert tilewright("compare a.json b.json").out.splitlines()[1].startswith(verdict)


def test_an_ascii_terminal():
    line = ("-m", "tilewright", "compare", RECORDS / "h100.json", RECORDS / "h100.json")
    assert "79 within noise" in run_python(*line, PYTHONIOENCODING="ascii")


def test_the_threshold_and_another_device(tilewright):
    write_bench("a.json", bench_record("case", 100))
    write_bench("b.json", bench_record("case", 120), device="A100")
    finished = tilewright("compare a.json b.json --threshold 25%")
    assert (finished.code, "A100" in finished.err) == (0, True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("report absent.json", "cannot read absent.json"),
        ("report other.json", "other.json holds no results"),
        ("report deep.json", "deep.json is nested too deeply"),
        ("report empty.json", "empty.json is empty"),
        ("report cut.json", "cut.json, line "),
        ("report newer.json", "format_version 2"),
        ("report a.json -o b.json", "would overwrite b.json"),
        ("compare a.json a.json -o b.json", "would overwrite b.json"),
        ("compare a.json s.jsonl", "pass two alike"),
        ("compare a.json b.json", "no case in common"),
        ("compare a.json a.json --threshold nan", "not a percentage"),
    ],
)
def test_bad_input(tilewright, line, words):
    write_bench("a.json", bench_record("a", 1))
    write_bench("b.json", bench_record("b", 1))
    write_journal("s.jsonl", sweep_record("a", 1))
    Path("other.json").write_text("[]")
    Path("empty.json").touch()
    Path("deep.json").write_text("[" * 100_000)
    Path("cut.json").write_text(Path("a.json").read_text()[:-20])
    Path("newer.json").write_text('{"format": "tilewright-bench", "format_version": 2}')
    tilewright(line).assert_refused(words)
