import itertools
import re
import time

from playwright.sync_api import expect

from coherer_core.records.kinds import Event, Point, Positions, Targets
from coherer_core.uplink.status import Gauges, Health, Radio, Setup, Status
from tests.harness.fleet_sim import scenes
from tests.harness.fleet_sim.run import Simulation
from tests.harness.fleet_sim.views import DROPPED
from tests.support.browser import MARKUP, browser, described
from tests.support.servers import SECOND, gap, report


def test_an_operator_follows_an_alert_to_its_drop_report_and_on_to_a_target(tmp_path):
    fleet = Simulation(tmp_path, nodes=1, seed=1)
    (node,), central, script = fleet.nodes, fleet.central, fleet.script
    with central.serving(), browser() as page:
        node.start()
        fleet.play([scenes.wait(120)])
        page.goto(f"{central.client.base_url}/login?token={central.operator}")
        expect(page.locator("#alerts b")).to_have_text(["silence"])
        node.overloaded = True
        fleet.play([scenes.wait(60)])
        expect(page.locator("#alerts b")).to_have_text(["loss", "silence"], timeout=30_000)

        node.overloaded = False
        fleet.play([itertools.chain(scenes.wait(100), scenes.blind(script, node))])
        since_ns, ended_ns = fleet.truth.extent(0, central.now_ns, node.name, DROPPED)
        true = fleet.truth.total(since_ns, ended_ns, [node.name])
        page.get_by_role("link", name="Alerts", exact=True).click()
        alert = page.locator("#alerts tr", has_text=f"about {true[DROPPED]:,} messages")
        alert.get_by_role("link", name="drop report").click()
        expect(page.locator("#sentence")).to_contain_text(
            re.compile(f"About {true[DROPPED]:,} messages .* in {true['dropped']:,} frames")
        )
        page.get_by_role("link", name="Targets", exact=True).click()
        page.get_by_role("link", name="400001").click()
        expect(page.locator("#sentence")).to_contain_text(
            f"{true['400001', 'messages']} of its messages were heard, "
            f"and at least {true['400001', 'dropped']} of its frames"
        )
        expect(page.locator("#holes")).to_contain_text("the decoder fell behind")
        page.get_by_role("link", name="hour").click()
        expect(page.locator("#scope")).to_contain_text("the last hour")
        shown = {shade["label"] for shade in described(page, "#timeline")["shades"]}
        assert shown >= {"heard", "silent", "lost", "blind", "not covered"}
        assert page.goto(f"{central.client.base_url}/targets/123456").status == 404
        expect(page.locator("main")).to_contain_text("No node has reported")
        node.stop()


def test_every_page_shows_markup_as_text_and_a_command_can_be_sent(central):
    now_ns = time.time_ns()
    span = {"from_ns": now_ns - 60 * SECOND, "to_ns": now_ns, "mission": MARKUP}
    track = [Point(now_ns // 10**6 - 10_000 * n, 47 + n / 100, 8) for n in (20, 19, 4, 3)]
    losing = Status(
        health=Health(losing_s=4, loss_share=0.3),
        gauges=Gauges(policy="snr"),
        setup=Setup(effort="balanced", max_frames=1000, mission=MARKUP),
    )
    central.upload(
        central.add_node(MARKUP),
        report(messages=70, capacity_frames=9, mission=MARKUP),
        report(100, now_ns, mission=MARKUP),
        gap(100, now_ns, MARKUP, count=90, estimated_messages_lost=30),
        Positions(protocol="modes", tracks={"abcdef": track}, **span),
        Targets(protocol="modes", tallies={"abcdef": (70, 4)}, names={"abcdef": MARKUP}, **span),
        Event(protocol="modes", target="abcdef", text=MARKUP, **span),
        status=losing,
    )
    for name, health in (
        ("fine", Health()),
        ("calm", Health(no_messages_s=99)),
        ("mute", Health(radio=Radio(-99, 0, True), no_messages_s=99)),
    ):
        central.upload(central.add_node(name), report(messages=5), status=Status(health=health))
    central.add_node("new")

    with browser() as page:
        asked, complaints = [], []
        page.on("request", lambda request: asked.append(request.url))

        def shows_markup_as_text():
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("img").count() == 0

        page.goto(central.url)
        page.on("console", lambda message: complaints.append(message.text))
        page.fill("[name=token]", central.operator)
        page.click("button")
        expect(page.locator("#nodes .tag")).to_have_text(
            ["unreachable", "deaf", "losing messages", "quiet sky", "healthy"]
        )
        shows_markup_as_text()

        page.locator("#nodes").get_by_role("link", name=MARKUP).click()
        shows_markup_as_text()
        assert 70 / 5 in described(page, "#charts")["series"][0]["values"]
        page.select_option("select[name=policy]", "spill")
        page.fill("[name=watch]", "abcdef, 123456")
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#sent td")).to_contain_text(
            ["policy: spill; watch list: abcdef 123456", "pending"]
        )

        page.get_by_role("link", name="Drop report", exact=True).click()
        page.get_by_text("Filter", exact=True).click()
        page.select_option("select[name=node]", [MARKUP, "fine"])
        page.select_option("select[name=mission]", MARKUP)
        page.get_by_role("button", name="Apply").click()
        expect(page.locator("#sentence")).to_contain_text(
            "About 30 messages were lost (30.0% of all)"
        )
        expect(page.locator("#method")).to_contain_text("95% interval")
        shows_markup_as_text()

        page.get_by_role("link", name="Targets", exact=True).click()
        page.get_by_role("link", name="abcdef").click()
        expect(page.locator("main")).to_contain_text("at least 4 of its frames were dropped")
        assert [line["colour"] for line in described(page, "#map")["lines"]].count("maybe") == 1
        shows_markup_as_text()
    assert [text for text in complaints if "401" not in text] == []
    assert all(url.startswith(central.url) for url in asked)
