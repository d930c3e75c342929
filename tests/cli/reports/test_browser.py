"""The HTML report in headless Chromium."""

import json
import shutil

import pytest

from support.commands import report_tool
from support.samples import HOSTILE, gated_add_case

playwright = pytest.importorskip(
    "playwright.sync_api", reason="driving the page needs the playwright package"
)
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
expect = playwright.expect


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        opened = browser.new_page()
        problems = []
        opened.on(
            "console", lambda message: message.type in ("error", "warning") and problems.append(message.text)
        )
        opened.on("pageerror", problems.append)
        opened.on("dialog", lambda dialog: (problems.append("a dialog opened"), dialog.dismiss()))
        opened.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url)
            ),
        )
        yield opened
        browser.close()
    assert problems == []


def test_reviewer_filters_opens_a_failure_and_follows_a_link(run, page, tmp_path):
    file = tmp_path / "report.html"
    cases = ["--case", "gated_rms_norm/model", "--case", "gated_rms_norm/narrow", "--case", "*/fuse_stray*"]
    result = run(*cases, "--html", file, variant="rounds_twice")
    page.goto(file.as_uri())
    expect(page.locator("h1")).to_contain_text(f"Fail: {result.report['summary']['pass']} pass")
    expect(page.locator("#verdict")).to_contain_text("EMULATOR")
    expect(page.locator("#fusions")).to_contain_text("output[0, 1, 0]")

    page.keyboard.press("/")
    page.keyboard.type("narrow float16 C=25")
    expect(page.locator("#list > details")).to_have_count(6)
    failure = page.locator("#list > details").last
    failure.locator("summary").first.press("Enter")
    expect(failure.locator(".map")).to_be_visible()
    expect(failure).to_contain_text("1 ULP away")
    name = failure.locator("summary .id").first.inner_text()
    assert failure.locator(".command pre").inner_text() == result.cases[name]["reproduce"]
    failure.get_by_text("Link to this case").click()
    page.reload()
    expect(page.locator("#list > details[open] > summary .id")).to_have_text([name])

    page.locator("#operators a", has_text="fail").first.click()
    expect(page.locator("select[name=status]")).to_have_value("fail")
    expect(page.locator("#list > details > summary").first).to_contain_text("bfloat16")


def test_a_pass_of_check_shows_its_domain_and_the_lines_that_it_has_not_reached(run, page, tmp_path):
    report = run("--case", "gated_add/narrow").report
    report["run"]["domains"] = {"gated_add": "x.shape[0] 1 to 2,049; <b>dense</b>"}
    report["run"]["lines"] = [{"file": "mine.py", "reached": [3, 9], "unreached": [5, 6]}]
    (tmp_path / "checked.json").write_text(json.dumps(report))
    report_tool("html", tmp_path / "checked.json", "--out", tmp_path / "checked.html")
    page.goto((tmp_path / "checked.html").as_uri())
    expect(page.locator("#domains")).to_contain_text("x.shape[0] 1 to 2,049; <b>dense</b>")
    expect(page.locator("#domains")).to_contain_text("No case reached mine.py:5-6")


def test_hostile_text_stays_text_and_a_diff_marks_what_is_new(run, page, case_file, tmp_path):
    cases = case_file(gated_add_case(f"</script>{HOSTILE}", 7, description=HOSTILE, tags=[HOSTILE]))
    for name, variant in (("a", "plain"), ("b", "refuses_odd_widths")):
        run(cases, "--json", tmp_path / f"{name}.json", variant=variant)
    assert (
        report_tool("diff", tmp_path / "a.json", tmp_path / "b.json", "-o", tmp_path / "diff.html").returncode
        == 1
    )
    page.goto((tmp_path / "diff.html").as_uri())
    page.locator("#changes a").click()
    expect(page.locator("#list")).to_contain_text("</script><img src=x")
    expect(page.locator("#list summary").first).to_contain_text("new")
    assert page.locator("img").count() == 0


def test_fifty_thousand_cases_stay_small_and_searchable(run, page, tmp_path):
    report = run("--explore", "1000", "--case", "rotary_embedding", "--case", "fold_tail").report
    report["cases"] = [
        {**case, "id": f"{case['id']}/copy={copy}"} for copy in range(50) for case in report["cases"]
    ]
    (tmp_path / "large.json").write_text(json.dumps(report))
    report_tool("html", tmp_path / "large.json")
    assert (tmp_path / "large.html").stat().st_size < 20e6
    page.goto((tmp_path / "large.html").as_uri() + "#q=tail/explore_499/copy=49")
    expect(page.locator("#list > details[open]")).to_contain_text("acceptance")
