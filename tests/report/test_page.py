"""The pages, opened from a file in a real browser."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from browsers import chromium
from builders import cluster, node, service
from histories import history, row
from moorage.metrics.breakdown import changes
from moorage.model.attempt import State
from moorage.model.cluster import Cluster, Node
from moorage.model.comparison import Comparison
from moorage.model.outcome import Failure
from moorage.model.plan import Plan
from moorage.model.resources import Resources
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.report.html.pages import comparison_page, outcome_page, plan_page
from results import mixed_outcome, mixed_plan, outcome, plan, spread_plan

MARKUP = "\"'></script><!--<img/src=x>{{7*7}}"

PAINTED = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((value, index) => index % 4 === 3 && value).length / (data.length / 4);
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page. No page may ask for anything, or log an error."""
    page, file, trouble = browser.new_page(), tmp_path / "report.html", []
    page.on("request", lambda sent: sent.url == file.as_uri() or trouble.append(sent.url))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def visit(result, title="Run"):
        titled = comparison_page if isinstance(result, Comparison) else outcome_page
        text = plan_page(result) if isinstance(result, Plan) else titled(result, title=title)
        file.write_text(text, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


def tooltip(target):
    target.scroll_into_view_if_needed()
    # A scroll puts the tooltip away, and is announced with the next frame.
    target.page.evaluate("new Promise(requestAnimationFrame)")
    target.hover()
    return target.page.locator(".tip").inner_text()


def many_jobs(count, **shared):
    return [row(n, n + 5, n + 105, **shared) for n in range(count)]


def test_a_run_shows_its_placement_timeline_use_and_score(visit):
    page = visit(mixed_outcome())
    expect(page.locator("h1")).to_have_text("Not all work succeeded: 1 failed, 1 skipped.")
    expect(page.locator("#problems li").first).to_contain_text("moorage-logs/1/flaky.log")
    expect(page.locator(".rack h3")).to_have_text(["Rack east", "Rack west"])
    expect(page.locator(".node").nth(1)).to_contain_text("1.5 of 4")
    expect(page.locator(".node").nth(1).locator(".tenant")).to_have_text(["store", "web"])
    expect(page.locator(".bar.failed")).to_contain_text(["flaky"])
    gang = page.locator(".bar", has_text="train")
    expect(gang).to_have_count(2)
    assert "after waiting 4s\n6 cores on n3, n4" in tooltip(gang.first)
    expect(page.locator("#usage h3")).to_have_text(["Cores", "Memory, Gi", "GPUs", "Queue"])
    expect(page.locator(".chart canvas")).to_have_count(4)
    assert all(canvas.evaluate(PAINTED) > 0.1 for canvas in page.locator("canvas").all())
    assert "Services: 6\nJobs and tasks: 6\n4s to 9s" in tooltip(page.locator(".chart").first)
    expect(page.locator(".term .amount")).to_have_count(5)


def test_a_plan_draws_each_workflow_against_its_bound(visit):
    page = visit(mixed_plan())
    expect(page.locator("#workflows .bar")).to_have_count(5)
    axis, bound = page.locator(".axis").bounding_box(), page.locator(".axis b").bounding_box()
    assert (bound["x"] - axis["x"]) / axis["width"] == pytest.approx(480 / 600, abs=0.01)


def test_a_large_workflow_becomes_strips(visit):
    tasks = {f"t{n}": Slot(f"n{n % 2 + 1}", n // 2, n // 2 + 1) for n in range(6000)}
    page = visit(plan(workflows={"big": WorkflowPlan(3000, 3000, tasks)}))
    expect(page.locator(".workflow h3").first).to_contain_text("the shortest possible")
    assert tooltip(page.locator(".strip").last).startswith("n2\n1 task\n")


def test_a_service_can_be_found_among_hundreds_of_nodes(visit):
    page = visit(spread_plan(services=600, nodes=400))
    expect(page.locator(".cell")).to_have_count(400)
    page.get_by_role("searchbox").fill("s12")
    expect(page.locator(".cell.found")).to_have_count(2)
    assert tooltip(page.locator(".cell.found").first).startswith("n13\n")
    expect(page.locator(".tip .found")).to_have_text("s12")


def test_a_few_runs_over_many_nodes_keep_their_names(visit):
    machine = cluster(100)
    page = visit(outcome(history(*many_jobs(3, nodes=" ".join(machine.index))), machine))
    expect(page.locator(".bar")).to_have_text(["job0", "job1", "job2"])


def test_many_runs_are_summed_by_node(visit):
    page = visit(outcome(history(*many_jobs(2000, cpu=3, nodes="n1 n1 n2")), cluster(2, cpu=400)))
    expect(page.locator(".bar")).to_have_count(0)
    assert tooltip(page.locator(".strip").nth(0)).startswith("n1\n50% of cores")
    assert tooltip(page.locator(".strip").nth(1)).startswith("n2\n25% of cores")


def test_a_log_that_names_no_nodes_is_summed_by_size(visit):
    rows = [*many_jobs(1000, cpu=1), *many_jobs(1000, cpu=8, state="failed")]
    page = visit(outcome(history(*rows), Cluster(())))
    expect(page.locator(".heat h3")).to_contain_text(["Running", "Waiting", "Failed"])
    assert tooltip(page.locator(".job .strip").first).startswith("8\n800 cores")
    assert tooltip(page.locator(".wait .strip").first).startswith("8\n5 jobs")


def test_a_page_does_not_grow_with_the_log():
    small, large = (outcome(history(*many_jobs(count))) for count in (2_000, 20_000))
    assert len(outcome_page(large, title="Run")) < 1.05 * len(outcome_page(small, title="Run"))


def test_users_text_stays_text_in_a_run(visit):
    text = {"name": MARKUP, "user": MARKUP, "nodes": MARKUP, "state": MARKUP}
    machine = cluster([node(MARKUP)], groups={"rack": {MARKUP: [MARKUP]}})
    result = outcome(
        history(row(**text), row(name="caf\udce9\nnext")),
        machine,
        services=(service(MARKUP),),
        placement={MARKUP: {"main": (MARKUP,)}},
        failures=(Failure(MARKUP, State.FAILED, MARKUP, 1, Path(MARKUP)),),
        dropped={MARKUP: 1},
    )
    page = visit(result, title=MARKUP)
    assert page.title().startswith(MARKUP)
    expect(page.locator(".rack h3, .node > b, .tenant, .problems b")).to_contain_text([MARKUP] * 4)
    assert tooltip(page.locator(".bar").first).count(MARKUP) == 4
    expect(page.locator("img")).to_have_count(0)
    assert tooltip(page.locator(".bar").last).startswith("caf\\udce9\\nnext\n")


def test_users_text_stays_text_in_the_tooltips_of_large_results(visit):
    odd = Node(MARKUP, Resources(others=((MARKUP, 1000),)))
    machine = cluster([odd, *cluster(30).nodes])
    page = visit(plan(machine, [service(MARKUP)], {MARKUP: {"main": (MARKUP,)}}))
    assert tooltip(page.locator(".cell").first).count(MARKUP) == 3
    expect(page.locator("img")).to_have_count(0)
    page = visit(outcome(history(*many_jobs(2000, nodes=MARKUP)), machine))
    assert tooltip(page.locator(".strip").first).startswith(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_a_phone_needs_no_sideways_scrolling_in_either_theme(visit):
    page = visit(mixed_outcome(), title="x" * 200)
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)


@pytest.mark.parametrize(
    "result",
    [
        outcome(history()),
        outcome(history(row(0, None, None, state="skipped"))),
        outcome(history(row(5, 5, 5))),
        outcome(history(row(None, 0, 10), row(20, 9, 3), row(0, 1e17, 1e17))),
        outcome(history(*[row(1.8e9, 1.8e9, 1.8e9 + 1e-6)] * 300)),
        plan(Cluster(())),
        plan(workflows={"none": WorkflowPlan(0, 0, {"t": Slot("n1", 0, 0)})}),
    ],
    ids=["empty", "unstarted", "instant", "stray times", "microsecond", "no nodes", "no length"],
)
def test_odd_results_still_make_a_page(visit, result):
    page = visit(result)
    expect(page.locator("h1")).not_to_be_empty()
    expect(page.locator("main")).not_to_contain_text("nan")


def test_usage_stands_beside_the_request_and_a_name_stays_text(visit):
    hog = row(name=MARKUP, cpu=4, memory=1, cpu_seconds=10, peak_memory=2**28)
    page = visit(outcome(history(hog, *[row(cpu_seconds=1)] * 20)))
    first = page.locator(".sizing:not(.heads)").first
    for text in (MARKUP, "1 of 4 cores", "256Mi of 1Gi", "cpu: 1, memory: 320Mi"):
        expect(first).to_contain_text(text)
    gauge = first.locator(".meter").first
    filled = gauge.locator("i").bounding_box()["width"] / gauge.bounding_box()["width"]
    assert filled == pytest.approx(0.25, abs=0.01)
    expect(page.locator("#sizing summary")).to_have_text("9 more")


def test_a_long_history_is_drawn_over_time_and_by_user(visit):
    rows = [row(n * 9000, n * 9000 + 60, n * 9000 + 99, user=f"{MARKUP}{n % 2}") for n in range(40)]
    page = visit(outcome(history(*rows), assumptions=(MARKUP,)))
    expect(page.locator("#assumptions li")).to_have_text([MARKUP])
    expect(page.locator("#over-time canvas")).to_have_count(5)
    assert "Score: 0.98" in tooltip(page.locator("#over-time .plot").nth(2))
    expect(page.locator("#by-user tbody th")).to_have_text([f"{MARKUP}0", f"{MARKUP}1"])
    expect(page.locator("img")).to_have_count(0)


def test_a_comparison_draws_terms_waits_and_who_gains(visit):
    before = history(row(0, 0, 10), row(50, 110, 120, user=MARKUP))
    after = history(row(0, 30, 40), row(50, 50, 60, user=MARKUP))
    outcomes = {"old": outcome(before), MARKUP: outcome(after)}
    page = visit(Comparison(outcomes, changes={MARKUP: changes(before, after)}))
    expect(page.locator("#comparison .change.good").filter(has_text="-50%")).to_have_count(2)
    expect(page.locator(".plot canvas")).to_have_count(4)
    assert tooltip(page.locator("#waits .plot").first).endswith(f"old: 30s\n{MARKUP}: 15s")
    expect(page.locator(".gain b")).to_have_text(["1", MARKUP, "ana"])
    expect(page.locator("img")).to_have_count(0)
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
