"""Finds things on a report's page."""

import re


def listed(page):
    return page.locator(".task:visible .id").all_text_contents()


def opened(page, task_id):
    task = page.locator(".task", has=page.get_by_text(task_id, exact=True))
    if task.get_attribute("open") is None:
        task.locator("> summary").press("Enter")
    task.locator(".story").wait_for()
    return task


def setting(page, name):
    return page.locator("#settings dt", has_text=re.compile(f"^{name}$")).locator("+ dd").all_text_contents()
