"""The page in a real Chromium, opened from disk."""

import shutil

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from synthetic_results import (
    HOSTILE,
    case,
    failed,
    faulty_suite,
    hostile_additions,
    hostile_results,
    own_scenario,
    passing_suite,
    series,
    torchs_fault,
    workload,
    write,
    write_soak,
)

from reports.commands import diff
from reports.rendering.publish import publish
from reports.text import printable

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
VIEWS = ("overview", "matrix", "support", "findings", "cases", "faults", "history", "specification", "runs")
HANG = "fault/gather-stop-between-leaf/cpu/w2"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(offline=True)


@pytest.fixture
def page(tab):
    """A blank tab. Whatever a test opens in it must raise nothing, log nothing and fetch nothing."""
    trouble = []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message.text),
        "request": lambda request: request.is_navigation_request() or trouble.append(request.url),
    }
    tab.set_viewport_size({"width": 1200, "height": 900})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Two nights of a faulty `gloo`, and an interrupted run of `sound` at one of its two world sizes."""
    directory = tmp_path_factory.mktemp("report")
    faulty = [replace(record, known=record.verdict == "crash") for record in faulty_suite()]
    sound = [*passing_suite("sound", (2,)), case("barrier/plain/cuda/w2", "skipped", backend="sound")]
    sources = [
        write(directory / "earlier", list(passing_suite(world_sizes=(2,))), started="2026-02-28T02:00:00Z"),
        write(directory / "gloo", faulty),
        write(directory / "sound", sound, end="interrupted"),
    ]
    return publish(sources, directory).as_uri()


def visit(page, address):
    page.goto(address)
    settle(page)


def settle(page):
    page.wait_for_function("() => document.querySelector('main').dataset.showing === location.hash")


def cell(page, label):
    return page.locator(f".cell a[aria-label^='{label}:']:visible")


def listed(page):
    return page.locator("#cases [role=status]")


def test_the_first_screen_says_what_is_wrong_and_then_what_is_new(page, report):
    visit(page, report)
    expect(page.locator("header .notice.partial")).to_contain_text("sound: The run was interrupted")
    gloo, sound = page.locator(".verdict").all()
    expect(gloo).to_contain_text("torch 2.13.0 · default profile")
    expect(
        gloo.get_by_text("wrong answers without an error: with non-contiguous tensors")
    ).to_be_in_viewport()
    expect(gloo).not_to_contain_text("known")
    expect(sound).to_contain_text(
        "No wrong answer was seen in the 1,371 cases that it accepted in this partial"
    )
    expect(page.locator(".news")).to_contain_text("402 cases failed unexpectedly")


def test_unequal_counts_say_so_and_lead_to_the_cases_that_all_ran(page, report):
    visit(page, report)
    gloo, sound = page.locator(".headlines tbody tr").all()
    expect(gloo.get_by_label("402 failed (unexpected)")).to_be_visible()
    expect(sound.get_by_label("1,371 not run")).to_be_visible()
    expect(sound).to_contain_text("ran only 1,371 of this report's 2,743 cases")
    page.get_by_role("link", name="The 1,371 cases that all ran").click()
    assert cell(page, "alltoall on gloo").get_attribute("aria-label").endswith("9 failed (known), 80 pass")
    assert cell(page, "alltoall on sound").get_attribute("aria-label").endswith(": 89 pass")
    page.get_by_label("Remove the filter cases that all backends ran").click()
    expect(page.locator("#matrix .notice")).to_contain_text("fewer failures need not mean fewer faults")


def test_scenarios_stand_apart_from_the_collectives_and_say_what_they_try(page, report):
    visit(page, f"{report}#view=matrix")
    expect(page.locator(".scenarios tbody th")).to_have_text(
        ["faultOne rank fails while the others make a call."]
    )
    assert cell(page, "gather on gloo").get_attribute("aria-label").endswith(": 178 pass")
    cell(page, "fault on gloo").click()
    expect(listed(page)).to_have_text("72 cases")


def test_a_cell_leads_to_its_cases_and_a_failure_to_its_evidence(page, report):
    visit(page, f"{report}#view=matrix")
    cell(page, "scatter on gloo").click()
    expect(listed(page)).to_have_text("178 cases")
    page.locator("#cases tbody th a").first.click()
    result = page.locator("#case article").first
    expect(result).to_contain_text("collconf replay scatter/")
    expect(result.locator(".mismatches")).to_contain_text("output[1]")
    expect(result.get_by_text("a line of stderr")).to_be_visible()
    expect(page.locator("#case article h3").last).to_contain_text("pass sound")
    page.go_back()
    expect(listed(page)).to_be_visible()


def test_a_hang_shows_stacks_and_a_timeline_and_a_crash_its_signal(page, report):
    visit(page, f"{report}#view=case&case={HANG}")
    result = page.locator("#case article").first
    expect(result.get_by_text("line 7 in wait")).to_be_visible()
    expect(result.locator(".lane")).to_have_count(2)
    expect(result.locator(".timeline")).to_contain_text("stop at 100 ms")
    visit(page, f"{report}#view=case&case=alltoall/int8-large/cpu/w3")
    expect(result.locator(".ranks")).to_contain_text("died (SIGSEGV)")


def test_filters_narrow_the_cases_and_survive_a_reload(page, report):
    visit(page, f"{report}#view=cases")
    page.get_by_label("Backends disagree").check()
    expect(listed(page)).to_have_text("319 cases")
    page.get_by_label("Unexpected only").check()
    expect(listed(page)).to_have_text("201 cases")
    page.get_by_label("Search").fill("BUFFERS.bounds scatter/")
    expect(listed(page)).to_have_text("18 cases")
    page.reload()
    expect(listed(page)).to_have_text("18 cases")
    expect(page.get_by_role("checkbox", name="Unexpected only")).to_be_checked()
    page.locator("[name=verdict]").select_option("hang")
    expect(listed(page)).to_contain_text("No case matches “backends disagree” and “unexpected only”")
    page.get_by_role("link", name="18 cases without “verdict: hang”").click()
    expect(listed(page)).to_have_text("18 cases")


def test_every_filter_is_shown_can_be_removed_and_stays_in_its_view(page, report):
    filters = "q=x&backend=gone&verdict=odd&state=known&unexpected=1&disagree=1&ordinary=1&several=1"
    visit(page, f"{report}#view=cases&{filters}&common=ran&timed=0&finding=1&broke=a&held=b&by.dtype=int8")
    expect(page.get_by_label("Remove the filter")).to_have_count(14)
    assert all("&" not in tab.get_attribute("href") for tab in page.locator("nav a").all())
    page.get_by_role("link", name="Remove all").click()
    expect(listed(page)).to_have_text("2,743 cases")


def test_back_a_reload_and_a_copied_link_keep_the_place(page, report):
    visit(page, f"{report}#view=cases&page=2")
    link = page.locator("#cases tbody th a").nth(70)
    link.click()
    expect(page.locator("#case h2")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_in_viewport()
    page.reload()
    expect(link).to_be_in_viewport()
    copied = page.url
    page.goto("about:blank")
    visit(page, copied)
    expect(link).to_be_in_viewport()
    expect(page.locator("#cases tbody th a").first).not_to_be_in_viewport()


def test_the_matrix_can_be_pivoted(page, report):
    visit(page, f"{report}#view=matrix")
    page.locator("[name=rows]").select_option("layout")
    page.locator("[name=split]").select_option("world_size")
    assert cell(page, "column on sound, 3").get_attribute("aria-label").endswith(": 135 not run")
    cell(page, "column on gloo, 3").click()
    expect(listed(page)).to_have_text("135 cases")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#cases tbody tr")).to_have_count(35)
    page.get_by_label("Remove the filter world size: 3").click()
    expect(listed(page)).to_have_text("270 cases")


def test_the_support_chart_counts_only_ordinary_calls(page, report):
    visit(page, f"{report}#view=support")
    calls = ("allreduce sum bfloat16", "reduce min uint8", "reduce sum bool")
    assert [cell(page, call).inner_text() for call in calls] == ["✓", "✗", "⊘"]
    page.locator("#call [name=backend]").select_option("sound")
    expect(cell(page, calls[1])).to_have_text("✓")


def test_support_keeps_devices_world_sizes_and_forms_apart(page, tmp_path):
    def call(form, device, size, verdict):
        axes = {"form": form, "dtype": "float32"}
        return case(f"allgather/{form}/{device}/w{size}", verdict, device=device, topic="values", axes=axes)

    records = [call("plain", "cpu", 2, "pass"), call("single", "cpu", 2, "unsupported")]
    records += [
        call("plain", "cpu", 4, "fail"),
        call("plain", "cuda", 2, "pass"),
        call("single", "cuda", 1, "pass"),
    ]
    visit(page, publish([write(tmp_path / "results.jsonl", records)], tmp_path).as_uri() + "#view=support")
    cells = page.locator(".support .cell")
    expect(cells).to_have_text(["✗1/2", "⊘"])
    for name, value, marks in [
        ("ranks", "2", ["✓", "⊘"]),
        ("ranks", "4", ["✗", "?"]),
        ("ranks", "", ["✗1/2", "⊘"]),
        ("device", "cuda", ["✓", "?"]),
        ("form", "single", ["?"]),
    ]:
        page.locator(f"#call [name={name}]").select_option(value)
        expect(cells).to_have_text(marks)


def test_a_finding_leads_to_its_cases_and_its_clause(page, report):
    visit(page, f"{report}#view=findings")
    page.locator("#findings").get_by_role("link", name="46 cases").click()
    expect(listed(page)).to_have_text("46 cases")
    page.go_back()
    page.locator("#findings").get_by_role("link", name="faults.timeout").click()
    clause = page.locator("[data-clause='faults.timeout']")
    expect(clause).to_be_focused()
    clause.get_by_label("4 failed (unexpected)").click()
    expect(listed(page)).to_have_text("4 cases")


def test_fault_timing_shows_hangs_and_the_timeout_and_leads_to_its_cases(page, report):
    visit(page, f"{report}#view=faults")
    gloo, sound = page.locator(".timings").first.locator("[data-fault=stop]").all()
    expect(gloo.locator(".outcomes")).to_have_text("✗ 4 hung 32 timed")
    assert gloo.locator(".number").all_inner_texts()[1:] == ["never", "1 s"]
    slowest = sound.locator(".number").nth(1).inner_text()
    assert (
        max(dot.bounding_box()["x"] for dot in sound.locator(".dot").all())
        > sound.locator(".timeout").bounding_box()["x"]
    )
    gloo.get_by_role("link").click()
    expect(listed(page)).to_have_text("36 cases")

    record = max(passing_suite("sound", (2,)), key=lambda each: each.detection_seconds or 0)
    visit(page, f"{report}#view=case&backend=sound&case={record.case}")
    result = page.locator("#case article").first
    expect(result.locator(".facts")).to_contain_text(f"Timeout1 sNoticed in{slowest}")
    expect(result.locator(".timeline")).to_contain_text(f"raised {slowest} after the fault")


def test_history_leads_to_a_failure_that_has_since_passed(page, tmp_path):
    nights = [case(), failed(case(), message="only on the second night"), case()]
    sources = [
        write(tmp_path / str(day), [record], started=f"2026-03-0{day}T02:00:00Z")
        for day, record in enumerate(nights, 1)
    ]
    address = publish(sources, tmp_path).as_uri() + "#view=history"
    visit(page, address)
    page.locator(".unsteady a").click()
    first, latest = page.locator("#case article").first, page.locator("#case article").last
    expect(first).to_contain_text("earlier run of 2026-03-02")
    expect(first).to_contain_text("only on the second night")
    expect(latest).to_contain_text("pass gloo run of 2026-03-03")
    visit(page, address)
    page.locator(".trend").get_by_role("link", name="1").click()
    page.locator(".regressed a").click()
    expect(first).to_contain_text("only on the second night")


def test_what_was_opened_is_open_after_a_reload(page, report):
    visit(page, f"{report}#view=history")
    page.get_by_text("291 cases regressed in the run of").click()
    page.reload()
    expect(page.locator(".regressed")).to_be_visible()


def test_the_keyboard_reaches_the_evidence(page, report):
    visit(page, f"{report}#view=matrix")
    cell(page, "fault on gloo").focus()
    page.keyboard.press("Enter")
    expect(listed(page)).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.locator("#cases tbody th a").first).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#case h2")).to_have_text(HANG)


def test_states_differ_without_colour_and_text_has_contrast_in_both_schemes(page, report):
    visit(page, f"{report}#view=matrix")
    assert len(set(page.locator(".key .mark:visible").all_inner_texts())) == 7
    colours = """chips => chips.map(chip => {
        const { color, backgroundColor: own } = getComputedStyle(chip);
        const behind = own.startsWith("rgba") ? getComputedStyle(document.body).backgroundColor : own;
        return [color, behind].map(each => each.match(/\\d+/g).map(Number));
    })"""
    seen = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        seen.append(page.locator(".key .chip").evaluate_all(colours))
        for pair in seen[-1]:
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5
    assert seen[0] != seen[1]


def luminance(colour):
    linear = (((channel / 255 + 0.055) / 1.055) ** 2.4 for channel in colour)
    return sum(weight * value for weight, value in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def test_no_view_overflows_a_narrow_screen(page, report):
    page.set_viewport_size({"width": 360, "height": 700})
    for view in (*VIEWS, f"case&case={HANG}"):
        visit(page, f"{report}#view={view}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view


def test_the_page_is_readable_without_scripts(browser, report):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(report)
        text = page.locator("main").inner_text()
    for words in (
        "Gives wrong answers",
        "◆18 ✓160",
        "Silent wrong gradient in broadcast",
        "Backward is the adjoint",
    ):
        assert words in text


def test_a_mangled_link_shows_something(page, report):
    for fragment in (
        "view=constructor",
        "view=case",
        "view=cases&by.x=1&page=-3&finding=99",
        "view=matrix&rows=x&split=%",
        "view=support&backend=x&ranks=x&device=x&at=x&open=x&to=x",
        "view=cases&timed=constructor&finding=length&at=9999_1",
    ):
        visit(page, f"{report}#{fragment}")
        assert page.locator("main").inner_text().strip()


def test_a_report_without_results_opens(page, tmp_path):
    address = publish([write(tmp_path / "results.jsonl", [])], tmp_path).as_uri()
    for view in ("overview", "support", "cases", "matrix"):
        visit(page, f"{address}#view={view}")
        expect(page.locator(f"#{view}")).to_contain_text("This report has no results")


def test_backend_text_stays_text(page, tmp_path):
    old, new = hostile_results(tmp_path)
    address = publish([old, new], tmp_path).as_uri()
    for view in VIEWS:
        visit(page, f"{address}#view={view}")
    visit(page, f"{address}#view=matrix")
    page.locator("#matrix .cell a").click()
    page.locator("#cases tbody th a").first.click()
    assert page.locator("#case article > pre").first.text_content() == printable(HOSTILE)
    assert (page.title(), page.locator("img").count()) == ("Collective conformance", 0)
    assert page.locator("script:not([type])").count() == 0

    CliRunner().invoke(diff, [str(old), str(new), "--html", str(tmp_path / "diff.html")])
    page.goto((tmp_path / "diff.html").as_uri())
    expect(page.locator("main")).to_contain_text("<img src=x")
    assert page.locator("img, script").count() == 0


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A sweep of two values with workloads and a user's scenario, and a soak that names a link."""
    directory = tmp_path_factory.mktemp("mixed")
    lacks = "FSDP2 needs single-tensor reduce_scatter with AVG, which this backend refuses"
    both = [case(), own_scenario("step"), workload("dtensor"), torchs_fault(known=False)]
    columns = {
        "ring": [*both, workload("ddp"), workload("fsdp2"), workload("hsdp")],
        "tree": [*both, workload("ddp", "fail"), workload("fsdp2", "unsupported", message=lacks)],
    }
    records = [replace(r, backend=f"gloo (ALGO={name})") for name, own in columns.items() for r in own]
    timed = [
        series(op, 2**n, 1e-4 + 2**n / 1e9) for op in ("allreduce", "broadcast") for n in range(3, 28, 3)
    ]
    soak = write_soak(directory / "soak", timed, suspects=["link 1-3: 12 times slower than the median pair"])
    return publish([write(directory / "sweep", records), soak], directory).as_uri()


def test_support_opens_with_the_workloads_and_leads_to_their_evidence(page, mixed):
    visit(page, f"{mixed}#view=support")
    expect(page.locator("h2:visible").first).to_have_text("Will my training run?")
    expect(page.locator(".workloads thead th")).to_have_text(
        ["Workload", "gloo (ALGO=ring)", "gloo (ALGO=tree)"]
    )
    expect(page.locator("#call [name=backend] option")).to_have_count(2)
    rows = page.locator(".workloads tbody tr")
    expect(rows.locator("th")).to_have_text(["DTensor", "DDP", "FSDP2", "HSDP"])
    tree = rows.locator("td:last-child")
    expect(tree).to_contain_text(["torch's own", "gives wrong results", "cannot run", "not tried"])
    expect(tree.nth(2)).to_contain_text("needs single-tensor reduce_scatter with AVG")
    tree.get_by_text("gives wrong results").click()
    expect(page.locator("#case article").first).to_contain_text("workloads.values")


def test_a_fault_of_torchs_never_looks_like_the_backends(page, mixed):
    visit(page, mixed)
    ring = page.locator(".headlines tbody tr").first
    expect(ring.locator(".count.unexpected, .count.known")).to_have_count(0)
    ring.locator(".count.torch").click()
    expect(listed(page)).to_have_text("1 case")
    expect(page.locator("#cases .chip")).to_contain_text(["torch's fault", "torch's fault", "not run"])
    visit(page, f"{mixed}#view=matrix")
    expect(cell(page, "train on gloo (ALGO=ring)")).to_have_attribute(
        "aria-label", "train on gloo (ALGO=ring): 1 torch's fault, 4 pass"
    )
    visit(page, f"{mixed}#view=cases&unexpected=1")
    expect(listed(page)).to_have_text("2 cases")


def test_a_sweeps_difference_and_a_users_scenario_lead_to_their_cases(page, mixed):
    visit(page, mixed)
    difference = page.locator(".differences li").first
    expect(difference).to_contain_text("1 case of DDP fails only with ALGO=tree")
    difference.get_by_role("link").click()
    expect(page.locator("#case article h3").first).to_contain_text("fail gloo (ALGO=tree)")
    visit(page, f"{mixed}#view=matrix")
    cell(page, "user/step on gloo (ALGO=ring)").click()
    expect(page.locator("#cases tbody th")).to_have_text(["user/step/cpu/w2"])


def test_a_soak_shows_its_suspect_its_plots_and_its_pairs(page, mixed):
    visit(page, mixed)
    page.get_by_role("link", name="Soak of gloo").click()
    expect(page.locator(".suspect")).to_have_text("suspect: link 1-3: 12 times slower than the median pair")
    bandwidth, *over_time = page.locator("#soak svg.chart:visible").all()
    heights = (
        bandwidth.locator("g").first.locator("circle").evaluate_all("all => all.map(c => c.cy.baseVal.value)")
    )
    assert len(heights) == 9 and heights == sorted(heights, reverse=True) and heights[0] > heights[-1]
    assert [plot.locator("circle").count() for plot in over_time] == [20, 20]
    expect(page.locator(".pairs .advisory")).to_have_text(["! 12 ms"] * 2)
    expect(page.locator(".pairs tbody tr").nth(1).locator("td").nth(3)).to_have_text("! 12 ms")
    expect(page.locator(".series tbody tr")).to_have_count(18)


def test_a_run_does_not_lack_the_rounds_of_a_soak_beside_it(page, mixed):
    visit(page, mixed)
    page.locator(".headlines .count.absent").click()
    expect(listed(page)).to_have_text("1 case")
    visit(page, f"{mixed}#view=matrix")
    expect(page.locator("#matrix table").first.locator("thead th")).to_have_count(3)
    expect(page.locator("#matrix .notice")).to_contain_text("cases that all backends ran")


def test_a_soak_alone_opens_at_its_own_view(page, tmp_path):
    nobody = "the evidence singles out no rank, host or link"
    visit(page, publish([write_soak(tmp_path / "soak", [series()], remarks=[nobody])], tmp_path).as_uri())
    expect(page.locator("nav [aria-current]")).to_have_text("Soak")
    expect(page.locator(".verdict:visible")).to_contain_text(nobody, ignore_case=True)


@pytest.mark.parametrize("view", ["overview", "soak", "support", "matrix"])
def test_soaks_sweeps_and_workloads_fit_a_phone(page, mixed, view):
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, f"{mixed}#view={view}")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_in_soaks_sweeps_and_workloads_stays_text(page, tmp_path):
    address = publish(hostile_additions(tmp_path), tmp_path).as_uri()
    for view in ("overview", "soak", "support", "matrix", "cases", "runs"):
        visit(page, f"{address}#view={view}")
        assert "<img src=x onerror=" in page.locator("main").inner_text()
        assert (page.locator("img").count(), page.title()) == (0, "Collective conformance")
