"""Schedules, cost, and the links between runs, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from support.browser import DESKTOP, PHONE, Visitor
from support.model import call
from support.server import module_server, until

AGENTS = [{"id": "lead", "delegates": ["writer"]}, {"id": "writer"}, {"id": "spare"}]
NIGHTLY = {"id": "nightly", "agent": "writer", "message": "[[fail 400]]", "cron": "0 0 29 2 *"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, scripted_model):
    yield from module_server(tmp_path_factory, scripted_model.config(*AGENTS, schedules=[NIGHTLY]))


@pytest.fixture(scope="module")
def tab(browser, server):
    visitor = Visitor(browser)
    visitor.tolerate("status of 400")
    server.request("PUT", "/v1/users/owner/timezone", {"timezone": "Asia/Tokyo"})
    yield visitor, visitor(server, "/messages")
    visitor.close()


@pytest.fixture
def page(tab):
    visitor, page = tab
    page.set_viewport_size(DESKTOP["viewport"])
    yield page
    assert not visitor.take_complaints()


def show(page, path):
    page.evaluate("(path) => location.hash = path", path)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def fact(page, label):
    return page.locator(f".facts dt:text-is('{label}') + dd")


@pytest.mark.firefox
def test_a_schedule_is_made_run_paused_edited_and_deleted_on_a_phone(server, page):
    page.set_viewport_size(PHONE["viewport"])
    before = server.get("/v1/schedules")
    show(page, "/schedules")
    button(page, "New schedule").click()
    form = page.get_by_role("dialog")
    form.get_by_label("Message").fill("Report [[say **All** is well]]")
    form.get_by_label("Repeat").select_option("Last of the month")
    form.get_by_label("At", exact=True).fill("00:30")
    form.get_by_label("Time zone").fill("UTC")
    expect(form.get_by_role("status")).to_contain_text("At 00:30 on the last day of every month")
    expect(form.get_by_role("listitem")).to_have_text([re.compile("09:30")] * 3)
    form.locator("[name=cron]").fill("61 0 29 2 *")
    page.keyboard.press("Enter")
    expect(form.locator(".field-problem")).to_contain_text("bad minute")
    page.locator("[name=cron]").fill("30 0 29 2 *")
    button(form, "Create").dblclick()
    expect(page.get_by_text("It has not fired yet.")).to_be_visible()
    button(page, "Run now").click()
    expect(page.locator(".firings li")).to_contain_text(["All is well"])
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    [made] = [one for one in server.get("/v1/schedules") if one not in before]

    # What someone else has changed meanwhile stays.
    button(page, "Edit").click()
    form.get_by_label("Message").fill("Weekly report")
    server.request("PATCH", f"/v1/schedules/{made['scheduleId']}", {"cron": "0 1 29 2 *"})
    button(form, "Save").click()
    expect(form).to_have_count(0)
    page.reload()
    expect(page.get_by_role("heading", name="At 01:00 on February 29")).to_be_visible()
    expect(fact(page, "Next")).to_have_text("paused")
    button(page, "Resume").click()
    expect(page.locator(".next-times li")).to_have_text([re.compile("Feb 29.*10:00")] * 5)

    page.get_by_role("link", name="Its runs").click()
    expect(page.get_by_label("Origin")).to_have_value(f"schedule:{made['scheduleId']}")
    page.get_by_role("link", name=re.compile("^Report")).click()
    fact(page, "Origin").get_by_role("link").click()
    button(page, "Delete").click()
    button(page.get_by_role("dialog", name="Delete “Weekly report”?"), "Delete").click()
    expect(page.locator("tbody tr")).to_have_count(len(before))
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(len(before))
    assert server.get("/v1/schedules") == before


def test_each_role_is_offered_what_it_may_do_with_a_schedule(server, tab, page):
    server.wait(server.post("/v1/schedules/nightly/run").body)
    show(page, "/schedules")
    expect(page.locator(".reason")).to_contain_text("400")
    show(page, "/schedules/nightly")
    expect(page.locator(".schedule-actions button")).to_have_text(["Run now", "Pause"])

    alice = server.user("alice", default="admin")
    asked = {"agentId": "writer", "message": "Hers", "runAt": "2999-01-01"}
    hers = alice.post("/v1/schedules", asked).body["scheduleId"]
    owners = server.post("/v1/schedules", asked | {"message": "Not hers"}).body["scheduleId"]
    theirs = tab[0](alice, f"/schedules/{owners}")
    offered = theirs.locator(".schedule-actions button")
    expect(offered).to_have_text(["Run now", "Pause", "Delete"])
    show(theirs, f"/schedules/{hers}")
    expect(offered).to_have_text(["Run now", "Pause", "Edit", "Delete"])
    server.request("PUT", "/v1/namespaces/default/members/alice", {"role": "viewer"})
    theirs.reload()
    expect(theirs.get_by_text("It has not fired yet.")).to_be_visible()
    expect(theirs.locator("main button")).to_have_count(0)
    theirs.close()


def test_a_reassigned_task_stays_linked_and_an_ended_lead_stops_its_tree(server, page):
    waits = call("AskUserQuestion", question="Go on?")
    task = call("send_task", alias="writer", task=waits, wait=False)
    lead = server.run("lead", task, approvals="wait")
    [old] = server.get(f"/v1/runs?parentRunId={lead['runId']}")
    show(page, f"/runs/{old['runId']}")
    button(page, "Reassign").click()
    page.get_by_role("dialog").get_by_label("Agent").select_option("spare")
    button(page.get_by_role("dialog"), "Reassign").click()
    expect(page.locator(".tree tbody tr")).to_have_text(
        [re.compile(text) for text in ("lead.*completed", "writer.*cancelled", "spare.*waiting")]
    )
    fact(page, "Retry of").get_by_role("link").click()
    expect(fact(page, "Retried as").get_by_role("link")).to_have_count(1)
    fact(page, "Origin").get_by_role("link").click()
    expect(fact(page, "State")).to_have_text("completed")
    button(page, "Cancel").click()
    button(page.get_by_role("dialog"), "Cancel the tasks").click()
    until(lambda: server.get(f"/v1/runs/{lead['runId']}")["openTasks"] == 0)
    page.reload()
    expect(page.locator(".tree tbody tr").last).to_contain_text("cancelled")
    expect(button(page, "Cancel")).to_be_disabled()


def test_the_chat_of_an_ended_lead_stops_its_tasks(server, page):
    waits = call("AskUserQuestion", question="Go on?")
    task = call("send_task", alias="writer", task=waits, wait=False)
    lead = server.run("lead", task, approvals="wait")
    show(page, f"/chat/{lead['sessionId']}")
    expect(page.get_by_text("1 task still under way")).to_be_visible()
    button(page, "Stop").click()
    expect(button(page, "Stop")).to_be_hidden()
    assert server.get(f"/v1/runs/{lead['runId']}")["openTasks"] == 0


def test_the_audit_log_names_a_deleted_schedule_only_to_those_who_saw_it(server):
    server.post("/v1/namespaces", {"name": "other"})
    people = [server.user(f"a-{role}", default=role) for role in ("admin", "member", "viewer")]
    people.append(server.user("far", other="admin", default="member"))
    asked = {"agentId": "writer", "message": "A private matter", "runAt": "2999-01-01"}
    path = f"/v1/schedules/{server.post('/v1/schedules', asked).body['scheduleId']}"
    saw = [one.request("GET", path).status == 200 for one in people]
    server.request("DELETE", path)
    told = ["A private matter" in str(one.get("/v1/audit")) for one in people]
    assert told == saw == [True, False, False, False]


def test_cost_is_shown_by_person_agent_and_model_for_a_chosen_period(server, page):
    bob = server.user("bob", default="member")
    bob.run("spare", "hi")
    server.run("writer", "hi")
    server.sql("UPDATE spend SET day = '2020-02-29', usd = 1.5 WHERE owner = 'bob'")
    show(page, "/cost")
    people = page.locator("section", has_text="By person").locator("tbody tr")
    expect(people).to_have_text([re.compile("owner")])
    page.get_by_label("Period").press("End")
    expect(page.get_by_label("Last day")).to_be_visible()
    expect(page.get_by_label("Period")).to_be_focused()
    page.get_by_label("Last day").fill("2020-03-01")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The last day is before the first.")).to_be_visible()
    page.get_by_label("First day").fill("2020-02-01")
    button(page, "Show").click()
    page.get_by_role("link", name="bob").click()
    expect(button(page, "Person: bob")).to_be_visible()
    page.reload()
    expect(page.locator("tbody tr")).to_have_text(
        [re.compile(f"{name}.*100%.*\\$1.50") for name in ("bob", "spare", "claude-sonnet-4-6")]
    )
