from playwright.sync_api import expect


def drawn(page):
    page.wait_for_load_state()
    expect(page.locator(".chart > .marks")).to_have_count(page.locator(".chart").count(), timeout=30_000)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    clipped = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.innerText)"
    assert page.locator(".panel").evaluate_all(clipped) == []
    return page
