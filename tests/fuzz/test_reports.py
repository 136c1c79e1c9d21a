"""A node's uploads. What central takes, it must be able to show."""

import json
import time

import msgspec

from coherer_core.records.kinds import Event, Point, Positions, RawMessages, Targets
from coherer_core.records.totals import Totals
from coherer_core.uplink.clips import Clip
from coherer_core.uplink.status import Feed, Health, Radio, Setup, Status, Submissions
from tests.central.conftest import central, db_url, postgresql  # noqa: F401
from tests.fuzz.mutation import chances, damage_bytes, damage_json
from tests.support.servers import SECOND, gap, report, upload

PAGES = ("/", "/nodes/{}", "/drops?node={}", "/targets/abcdef", "/metrics", "/api/v1/nodes/{}/gaps")
PAGES += "/coverage", "/api/v1/clips", "/api/v1/picture", "/api/v1/tracking"


def test_a_damaged_upload_is_refused_or_stored_and_every_page_still_opens(central):  # noqa: F811
    now_ns = time.time_ns()
    span, point = (
        {"from_ns": now_ns - 9 * SECOND, "to_ns": now_ns},
        Point(now_ns // 10**6, 47, 8, 9),
    )
    totals = Totals(produced=5, dropped={"snr": 5}, dropped_by_class={"other": {"snr": 5}})
    details = {"abcdef": {"kind": "aircraft", "squawk": "7700"}}
    clip = Clip(
        name="clip-a", reason="request", at_ns=now_ns, nbytes=9, targets=("abcdef",), **span
    )
    records = (
        report(messages=7, produced=9), gap(by_snr=[4, 6], estimated_messages_lost=2),
        gap(kind="blind", blind_seconds=1), Positions(tracks={"abcdef": [point]}, **span),
        Targets(tallies={"abcdef": (7, 4)}, names={"abcdef": "A"}, details=details, **span),
        Event(target="abcdef", text="fire", point=point, **span),
        RawMessages(messages=[(now_ns, "8d")], **span),
    )  # fmt: skip
    status = Status(totals=totals, health=Health(radio=Radio()), feeds=[Feed("beast", 1, 0)])
    status.setup = Setup(protocol="modes", lat=47.1, lon=8.1, clip_seconds=2.0, version="1")
    status.submissions = Submissions(server="a", sent=2, waiting=1, withheld={"a wrong clock": 1})
    central.client.get("/login", params={"token": central.operator})
    statuses = set()
    for n, chance in enumerate(chances(40)):
        if n % 20 == 0:
            token = central.add_node(name := f"n{n}")
        whole = upload(*records, first=10 * n + 1, number=n, status=status)
        whole.clips = (clip,)
        body = json.dumps(damage_json(json.loads(msgspec.json.encode(whole)), chance)).encode()
        body = damage_bytes(body, chance) if chance.random() < 0.1 else body
        statuses.add(answer := central.post(token, body, "identity").status_code)
        assert answer in (200, 400), body
        for page in PAGES if answer == 200 else ():
            # A target that has come to have two protocols leads to the list of them.
            shown = central.client.get(page.format(name), follow_redirects=True)
            assert shown.status_code == 200, (page, body)
    assert statuses == {200, 400}
