"""The Dockerfile's install step, then the demo and its dashboard from that copy, in Chromium."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from tests.services import free_port, program, running
from tests.web.browsing import drawn

ROOT = Path(__file__).parents[2]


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
        page.goto(f"http://{address}/monitors/flights/sections/comparison?range=90d")
        expect(page.get_by_role("cell", name="small").first).to_be_visible()
