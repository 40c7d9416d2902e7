"""The Dockerfile's install step, then the demo and its dashboard from that copy, in Chromium."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.services import free_port, program, running, serving
from tests.world import during, stream, swapped

ROOT = Path(__file__).parents[2]


@pytest.fixture
def page():
    """A page that fails the test on any console error, dialog or request to another host."""
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        page, trouble = browser.new_page(viewport={"width": 1366, "height": 800}), []
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on(
            "dialog", lambda dialog: (dialog.type == "confirm" or trouble.append("dialog"), dialog.accept())
        )
        page.on("request", lambda r: urlsplit(r.url).hostname in ("127.0.0.1", None) or trouble.append(r.url))
        yield page
        browser.close()
    assert trouble == []


def drawn(page):
    page.wait_for_load_state()
    expect(page.locator(".chart > .marks")).to_have_count(page.locator(".chart").count(), timeout=30_000)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page


def test_the_demo_names_its_fault_and_the_dashboard_leads_from_the_overview_to_its_evidence(tmp_path, page):
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M):
        (tmp_path / "src").mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / "src" / name)
    dockerfile = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    step = re.search(r"UV_PROJECT_ENVIRONMENT.*", dockerfile)[0].replace("--no-cache", "--quiet")
    step = step.replace("/opt/monitor", str(tmp_path / "env")).replace("/src", str(tmp_path / "src"))
    path = f"{Path(os.environ.get('UV') or program('uv')).parent}:{os.environ['PATH']}"
    extras = re.search(r"EXTRAS=(.*)", dockerfile)[1]
    subprocess.run(["sh", "-c", step], env=os.environ | {"EXTRAS": extras, "PATH": path}, check=True)
    shutil.rmtree(tmp_path / "src")

    monitor = tmp_path / "env" / "bin" / "monitor"
    demo = subprocess.run(
        [monitor, "demo", "--once"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert 'The monitor named "carrier", with onset 2013-09-16' in demo.stdout
    assert 'the codes "DL" and "EV" have been swapped' in demo.stdout

    config, address = tmp_path / "monitor-demo" / "monitor.yaml", f"127.0.0.1:{free_port()}"
    config.write_text(config.read_text() + f"listen: {address}\n")
    with running(monitor, "run", "--config", config, ready=f"http://{address}/healthz"):
        for width in (390, 1366):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(f"http://{address}/")
            page.get_by_role("link", name=re.compile('"carrier": the codes')).press("Enter")
            expect(page.get_by_role("heading", level=1)).to_contain_text("carrier is broken")
            expect(page.get_by_text("from what the rest of its rows say")).to_be_visible()
            drawn(page).get_by_role("link", name="flights").click()
            expect(page.get_by_text("Loss contribution, by feature")).to_be_visible()
            drawn(page)


def test_awkward_names_are_drawn_as_text_and_the_buttons_work(project, page):
    names = {"<script>alert(1)</script>": ["plan"], "a.b[0]": ["debt"], "=1+1": ["age"]}
    project.configure(feature_groups=names).log(stream(16, fault=during(10, 99, "plan", swapped))).run()
    [incident] = project.incidents("critical")
    with serving(project) as (_, url, _):
        for path in ("/monitors/risk", f"/incidents/{incident['id']}"):
            page.goto(url + path)
            labels = drawn(page).locator(".chart text").all_text_contents()
            assert all(any(label.startswith(name[:10]) for label in labels) for name in names)
        page.get_by_role("group", name="Worst-hit rows").get_by_role("link").first.click()
        expect(page.get_by_text("Reason codes")).to_be_visible()
        page.go_back()
        for button, badge in (
            ("Acknowledge", "acknowledged"),
            ("Silence", "Silenced until"),
            ("Accept", "accepted"),
        ):
            page.get_by_role("button", name=button).click()
            expect(page.get_by_role("main")).to_contain_text(badge)
