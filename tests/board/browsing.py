"""Driving the board in Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@contextmanager
def visit(browser, served, cookies=(), **options):
    """Fails on a script error, a breach of the content security policy, or a request to another host."""
    complaints = []
    with browser.new_context(**options) as context:
        context.add_cookies(cookies)
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "Content Security" in message.text and complaints.append(message.text))
        page.on("request", lambda request: request.url.startswith(served.url) or complaints.append(request.url))
        page.goto(served.url)
        yield page
    assert not complaints, complaints


def follow(link):
    """Clicks a link, and waits for its page's script. Before that a button leads to a page instead of a dialog."""
    link.click()
    link.page.wait_for_load_state()


def row_of(page, name):
    return page.locator("table.jobs tbody").filter(has=page.get_by_role("rowheader", name=name))


def press(page, place, button, job, risk):
    place.get_by_role("button", name=button).click()
    dialog = page.get_by_role("dialog", name=f"{button}: {job}")
    expect(dialog).to_contain_text(risk)
    dialog.get_by_role("button", name=button).click()
    expect(page.locator(".toasts .ok").last).to_contain_text("Done")
    expect(dialog).to_be_hidden()


def newest_audit_row(page):
    follow(page.get_by_role("link", name="Audit trail"))
    return page.locator("table.audit tbody").first


def expect_success_to_advance(row):
    moment = row.locator(".last-success time")
    expect(moment).not_to_have_attribute("datetime", moment.get_attribute("datetime"))
