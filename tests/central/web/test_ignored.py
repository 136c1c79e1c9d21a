"""Parameters that have no effect."""

import html
import re

import msgspec
import pytest

from coherer_core.records.kinds import Targets
from tests.support.servers import SECOND, Central, gap, report

PAGES = "/", "/alerts", "/drops", "/targets", "/targets/abcdef", "/nodes/north", "/login"
PAGES += "/coverage", "/passes", "/passes/SAT", "/commands", "/commands/1"


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    with Central(f"sqlite:///{tmp_path_factory.mktemp('central')}/c.db") as server:
        reported = report(messages=7, mission="trial")
        heard = Targets(
            protocol="modes",
            from_ns=reported.from_ns,
            to_ns=reported.to_ns,
            tallies={"abcdef": (1, 0)},
        )
        passed = msgspec.structs.replace(heard, protocol="satellite", tallies={"SAT": (1, 0)})
        server.upload(server.add_node("north"), reported, heard, passed, gap())
        server.client.post("/api/v1/nodes/north/commands", json={"effort": "max"})
        yield server


def warned(answer):
    return answer.headers.get_list("X-Warning")


def test_every_route_answers_and_warns_of_an_unknown_parameter(central):
    described = central.client.get("/openapi.json").json()["paths"]
    values = {"name": "north", "target": "abcdef", "satellite": "SAT", "table": "gaps"}
    values |= {"kind": "kiss", "batch": 1}
    paths = [path.format(**values) for path in described if "get" in described[path]]
    for path in [*paths, *PAGES, "/openapi.json"]:
        plain, odd = central.client.get(path), central.client.get(path, params={"from": 1})
        (text,) = warned(odd)
        assert (odd.status_code, warned(plain)) == (200, []), path
        assert "unknown parameter 'from'" in text
        if path in PAGES:
            assert text in html.unescape(odd.text)
        elif path.endswith((".csv", ".kiss", ".parquet", "openapi.json")):
            assert odd.content == plain.content
        elif path != "/metrics":
            assert odd.json().keys() - plain.json().keys() == {"warnings"}
            assert odd.json()["warnings"] == [text]
    answer = central.get("drops", **{"from": 1})
    assert (answer["total"]["messages"], "from_ns" in answer["warnings"][0]) == (7, True)


def test_a_command_and_an_error_carry_the_warning_too(central):
    sent = central.client.post("/api/v1/nodes/north/commands?effort=max", json={"policy": "spill"})
    missing = central.client.get("/api/v1/nodes/south/ledger?effort=max")
    assert (sent.status_code, missing.status_code) == (202, 404)
    assert sent.json()["warnings"] == missing.json()["warnings"] == warned(sent) != []
    assert "effort" in central.client.get("/nodes/south?effort=max").text


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/api/v1/drops?mission=a&mission=b", "mission"),
        ("/api/v1/drops?protocol=ais", "protocol"),
        ("/api/v1/export/reports.csv?protocol=ais", "protocol"),
        ("/api/v1/passes?protocol=ais", "protocol"),
        ("/api/v1/passes/SAT?protocol=ais", "protocol"),
        ("/api/v1/alerts/history?mission=trial", "mission"),
        ("/api/v1/nodes/north/series?node=north", "node"),
        ("/api/v1/targets?q=abc&from_ns=0", "from_ns"),
        ("/drops?start=2020-01-01T00:00:00&last=60", "last"),
        ("/drops?from_ns=0", "from_ns"),
    ],
)
def test_a_parameter_that_does_not_apply_is_named(central, address, name):
    (text,) = warned(central.client.get(address).raise_for_status())
    assert f"parameter '{name}'" in text


def test_the_alerts_page_does_not_claim_the_mission_that_it_ignores(central):
    assert "on the mission" not in central.client.get("/alerts?mission=trial").text


def test_every_file_and_the_alerts_history_give_their_range_as_widened(central):
    edge_ns = report().from_ns
    asked, widened = {"from_ns": edge_ns + 1, "to_ns": edge_ns + 2}, [edge_ns, edge_ns + 5 * SECOND]
    for name in ("export/gaps.csv", "export/gaps.parquet", "frames.csv", "frames.kiss"):
        headers = central.client.get(f"/api/v1/{name}", params=asked).headers
        assert [int(headers["X-From-Ns"]), int(headers["X-To-Ns"])] == widened
    answer = central.get("alerts/history", **asked)
    assert [answer["from_ns"], answer["to_ns"]] == widened


def test_the_pages_own_links_give_no_warning(central):
    links = set()
    for path in (*PAGES, "/drops?node=north&node=north&mission=trial", "/targets?q=abc"):
        for link in re.findall('<a [^>]*href="([/?][^"]*)"', central.client.get(path).text):
            links.add(path.partition("?")[0] * link.startswith("?") + html.unescape(link))
    assert len(links) > 30
    assert [link for link in links if warned(central.client.get(link))] == []


def test_a_parameter_s_name_stays_text_and_the_warnings_are_bounded(central):
    answer = central.client.get("/drops", params={"<img src=x>\r\nSet-Cookie: é": 1})
    assert ("<img" in answer.text, "set-cookie" in answer.headers) == (False, False)
    assert r"&lt;img src=x&gt;\r\nSet-Cookie: \xe9" in answer.text
    many = central.client.get("/api/v1/drops", params={f"{n}" + "€" * 50: 1 for n in range(50)})
    assert (warned(many)[-1], len("".join(warned(many))) < 2000) == ("42 more were ignored", True)
