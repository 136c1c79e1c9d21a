"""The fleet page and the alerts page, in a browser."""

import pytest
from playwright.sync_api import expect

from coherer_central.storage.database import Database
from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import Change
from coherer_core.uplink.status import Health, Setup
from tests.central.alerts.reporting import Fleet
from tests.harness.fleet_sim import scenes
from tests.harness.fleet_sim.run import Simulation
from tests.support.browser import browser
from tests.support.threaded import ThreadedCentral


@pytest.mark.long
def test_the_loss_alert_leaves_the_fleet_page_once_spill_has_ended_the_loss(tmp_path):
    fleet = Simulation(tmp_path, nodes=1, seed=1)
    (node,), central = fleet.nodes, fleet.central
    with central.serving(), browser() as page:
        node.start()
        node.overloaded = True
        fleet.play([scenes.wait(60)])
        page.goto(f"{central.client.base_url}/login?token={central.operator}")
        kinds = page.locator("#alerts tr", has_text=node.name).locator("b")
        expect(kinds).to_have_text(["loss"])

        node.command(Change(policy=Policy.SPILL))
        fleet.play([scenes.wait(25)])
        page.reload()
        expect(page.locator("#alerts")).to_contain_text("The last of that loss was at")
        fleet.play([scenes.wait(25)])
        page.reload()
        expect(kinds).to_have_text(["spill"])
        expect(page.locator("#nodes tr", has_text=node.name)).to_contain_text("falling behind")
        expect(page.locator("main")).not_to_contain_text("losing")
        page.get_by_role("link", name="Alerts").click()
        loss = page.locator("#alerts tr", has_text="The node lost about")
        expect(loss).not_to_contain_text("firing")
        node.stop()


@pytest.mark.long
def test_every_node_and_alert_of_a_large_fleet_is_reached_by_paging_or_by_search(tmp_path):
    url, names = f"sqlite:///{tmp_path}/c.db", [f"n{number:03d}" for number in range(650)]
    fleet = Fleet(Database(url), names, pace_s=30)
    fleet.run(25)
    fleet.send(fleet.bucket(), names[:339], setup=Setup(mission="Straße"))
    fleet.send(fleet.bucket(), names[339:340], health=Health(losing_s=9, loss_share=0.3))
    fleet.run(40)
    with ThreadedCentral(url, lambda: fleet.now_ns) as central, browser() as page:
        page.goto(f"{central.url}/login?token={central.operator}")
        counts = page.locator("#count dd")
        expect(counts).to_contain_text(["650", "310 unreachable, 1 losing messages, 339 healthy"])
        worst_first = names[340:] + names[339:340] + names[:339]
        shown, following = page.locator("#nodes td a"), page.get_by_role("link", name="Next")
        for first in range(0, 600, 50):
            expect(shown).to_have_text(worst_first[first : first + 50])
            following.click()
        expect(shown).to_have_text(worst_first[600:])
        expect(following).to_have_count(0)

        page.get_by_label("Name, condition").fill("STRASSE healthy")
        page.get_by_role("button", name="Find").click()
        expect(counts.first).to_have_text("339 of 650")
        page.get_by_role("link", name="Last").click()
        expect(shown).to_have_text(names[300:339])

        page.get_by_role("link", name="Alerts", exact=True).click()
        expect(page.locator(".lead")).to_contain_text("310 alerts in this period, of which 310 are")
        page.get_by_role("link", name="Last").click()
        expect(page.locator("#alerts b")).to_have_text(["silence"] * 10)
        page.goto(f"{central.url}/alerts?page=alerts.99&sort=alerts.-node")
        expect(page.locator(".pages")).to_contain_text("Rows 301 to 310")
        expect(page.locator("#alerts td.name")).to_have_text(names[349:339:-1])
