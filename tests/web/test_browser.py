"""The dashboard in Chromium, served by a real daemon."""

import re
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.services import serving
from tests.web.browsing import drawn
from tests.world import Project, during, stream, swapped

LONG = [f"customer_transactions_count_last_{days}_days" for days in (7, 30)]
NAMES = {"<script>alert(1)</script>": ["plan"], "a.b[0]": ["debt"], "=1+1": ["age"]}
NAMES |= {LONG[0]: ["income"], LONG[1]: ["noise"]}
ROWS = stream(16, fault=during(10, 99, "plan", swapped))
READ, WRITE = "r" * 20, "w" * 20


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("browser"), feature_groups=NAMES, segments=["region"])
    with serving(project.log(ROWS).run()) as (_, url, _):
        yield url


def asked(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def test_names_are_drawn_whole_as_text_and_lead_to_their_page(url, page):
    page.goto(f"{url}/monitors/risk?range=7d")
    labels = drawn(page).locator(".chart .role-axis-label text")
    assert set(NAMES) <= set(labels.all_text_contents())
    labels.filter(has_text="=1+1").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("=1+1")
    assert asked(page) == {"range": "7d", "feature": "=1+1"}
    expect(drawn(page).get_by_text("over time").first).to_be_visible()
    page.get_by_role("link", name="Drift").click()
    page.get_by_role("cell").get_by_role("link", name="plan").click()
    expect(page.get_by_role("group", name="Incidents that name it")).to_contain_text("swapped")


def test_dates_are_dragged_or_picked_and_stay_across_tabs_with_the_segment(url, page):
    page.goto(f"{url}/monitors/risk")
    box = drawn(page).locator(".chart .mark-symbol.role-mark").first.locator("path")
    first, last = (box.nth(day).bounding_box() for day in (3, 8))
    page.mouse.move(first["x"] + 12, first["y"])
    page.mouse.down()
    page.mouse.move(last["x"] + 12, first["y"], steps=3)
    page.mouse.up()
    expect(page.locator("#covers")).to_contain_text("2024-03-07 to 2024-03-12")
    page.get_by_label("Against, from").fill("2024-03-15")
    page.get_by_role("combobox", name="Segment").select_option("region=south")
    page.get_by_role("button", name="Show").click()
    covers = re.compile("2024-03-07 to 2024-03-12.*against 2024-03-15 to 2024-03-19.*region=south")
    expect(page.locator("#covers")).to_have_text(covers)
    page.get_by_role("link", name="Performance").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Performance")
    expect(page.locator("#covers")).to_have_text(covers)
    page.get_by_role("combobox", name="Range").select_option("1d")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#covers")).to_contain_text("2024-03-19 (UTC)")


def test_from_the_list_to_an_incident_its_rows_and_any_row_on_a_phone(url, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(url)
    drawn(page).get_by_role("link", name="All incidents").click()
    page.get_by_role("combobox", name="Severity").select_option("critical")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    drawn(page).get_by_role("link", name="#").click()
    with page.expect_download() as download:
        drawn(page).get_by_role("link", name="Download the affected rows").click()
    hit = ROWS[(ROWS["day"] >= 10) & ROWS["plan"].isin(["basic", "pro"])]
    assert pd.read_csv(download.value.path())["id"].tolist() == hit["id"].tolist()
    page.get_by_role("group", name="Affected rows").get_by_role("cell").get_by_role("link").first.click()
    expect(drawn(page).get_by_text("Reason codes")).to_be_visible()
    page.get_by_label("Row id").fill(str(ROWS["id"][5]))
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Row {ROWS['id'][5]}")
    for tab in (
        "",
        "/sections/performance",
        "/sections/drift",
        "/sections/breakdown",
        "/feature?feature=debt",
    ):
        page.goto(f"{url}/monitors/risk{tab}")
        drawn(page)


def test_on_call_from_signing_in_to_a_false_alarm(project, page):
    project.configure(top={"tokens": {"read": READ, "write": WRITE}}).log(ROWS[ROWS["day"] < 10]).run()
    main = page.get_by_role("main")

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()

    with serving(project) as (process, url, _):
        page.goto(url)
        sign_in(READ)
        expect(main).to_contain_text("healthy")
        project.log(ROWS[ROWS["day"] >= 10])
        expect(main.locator("h2")).to_contain_text("critical", timeout=120_000)
        page.get_by_role("link", name="have been swapped").click()
        page.get_by_role("link", name="sign in with the write token").click()
        # The charts' script never comes, as on a slow line.
        page.route("**/vega.js", lambda route: None)
        sign_in(WRITE)
        page.get_by_role("button", name="Add note").click()
        expect(page.locator("#problem")).to_contain_text("The note is empty")
        page.unroute("**/vega.js", None)
        page.get_by_label("Length of the silence").select_option("3d")
        for button, shown in (
            ("Silence for", "silenced for 3d"),
            ("End the silence", "silence ended"),
            ("Acknowledge", "acknowledged"),
            ("False alarm", "false alarm"),
        ):
            page.get_by_label("Note").fill(f"<b>{button}</b>")
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("group", name="Answers")).to_contain_text(f"{shown}<b>{button}</b>")
        incident = page.url
        page.goto(url)
        expect(main).to_contain_text("False alarm, just now: <b>False alarm</b>")
        assert (
            "false alarm: <b>False alarm</b>" in page.request.get(f"{url}/api/v1/incidents?format=csv").text()
        )
        page.get_by_role("button", name="Sign out").click()
        page.goto(incident)
        sign_in(WRITE)

        drawn(page).get_by_label("Note").fill("still there?")
        process.kill()
        page.get_by_role("button", name="Add note").click()
        expect(page.locator("#problem")).to_contain_text("cannot be reached")
        expect(page.locator("#stale")).to_contain_text("may be out of date", timeout=30_000)
