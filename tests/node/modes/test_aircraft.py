import pytest

from coherer_bench.modes import encoding
from coherer_decoder.modes.fields import FieldParser
from coherer_node.modes import aircraft
from coherer_node.modes.aircraft import MLAT_CLOCK, AircraftMap
from coherer_node.modes.beast import beast
from coherer_node.modes.declaration import MAP
from coherer_node.outputs.statistics import Statistics
from tests.support.aircraft import block, heard, reply, squitter, surface_block

HOME = 47.0, 8.0


class Sky:
    def __init__(self):
        self.map, self.parser, self.now_s = AircraftMap(HOME, 1), FieldParser(HOME), 0.0

    def hear(self, *messages, after_s=0.5):
        """Returns the map's entries."""
        self.now_s += after_s
        self.map.update(self.parser.annotate(heard(*messages, now_s=self.now_s)), self.now_s)
        return {a["hex"]: a for a in self.map.files(self.now_s, 0)["aircraft.json"]["aircraft"]}

    def shows(self, *messages, after_s=0.5):
        return self.hear(*messages, after_s=after_s)["4b1234"]


@pytest.fixture
def sky():
    return Sky()


def flying(feet, odd=0, **header):
    return squitter(encoding.position_data(*HOME, feet, odd), **header)


def climbing(barometric, difference):
    return squitter(block(19, (6, 3, 1), (36, 1, barometric), (38, 9, 11), (49, 8, difference)))


def test_the_gnss_altitude_follows_the_pressure_altitude_while_its_difference_is_fresh(sky):
    assert "alt_geom" not in sky.shows(flying(9000), climbing(0, 0))
    assert sky.shows(climbing(0, 128 + 21))["alt_geom"] == 8500
    assert sky.shows(flying(9100))["alt_geom"] == 8600
    assert "alt_geom" not in sky.shows(flying(9100), after_s=61)
    direct = squitter("10100" + encoding.position_data(*HOME, 9900, 0)[5:])
    shown = sky.shows(climbing(0, 21), direct, flying(9100))
    assert (shown["alt_baro"], shown["alt_geom"]) == (9100, 9900)


@pytest.mark.parametrize(("barometric", "name"), [(0, "geom_rate"), (1, "baro_rate")])
def test_a_rate_is_named_for_its_source(sky, barometric, name):
    shown = sky.shows(*[climbing(barometric, 0)] * 2)
    assert {key: shown[key] for key in shown if key.endswith("_rate")} == {name: 640}


@pytest.mark.parametrize(("df", "status"), [(17, 5), (17, 6), (18, 0)])
def test_positions_decide_between_air_and_ground(sky, df, status):
    header = {"df": df, "status": status}
    assert sky.shows(flying(500, **header), climbing(0, 21))["alt_baro"] == 500
    shown = sky.shows(
        squitter(surface_block(*HOME, 0), **header),
        squitter(encoding.identity_data("TEST1"), **header),
        encoding.all_call(0x4B1234),
        reply(4, encoding.altitude_code(400)),
    )
    assert shown["alt_baro"] == "ground"
    assert not shown.keys() & {"alt_geom", "geom_rate"}
    assert sky.shows(flying(600, **header))["alt_baro"] == 600


def test_modes_and_headings_have_tar1090_s_names(sky):
    bits = (7, 1, 1), (47, 1, 1), (48, 1, 1), (50, 1, 1), (53, 1, 1)
    sky.hear(encoding.all_call(0x4B1234))
    assert sky.shows(squitter(block(29, *bits)))["nav_modes"] == ["autopilot", "althold", "tcas"]
    shown = sky.shows(
        squitter(block(31, (6, 3, 1), (41, 3, 2), (53, 1, 1))), squitter(surface_block(*HOME, 0))
    )
    assert (shown["true_heading"], shown["sil_type"], shown["rc"]) == (90, "perhour", 186)
    assert not shown.keys() & {"track", "mag_heading"}


def test_a_reply_overrules_a_squitter_only_once_that_is_old(sky):
    other = reply(20, encoding.altitude_code(9000), bits="00100000" + encoding.characters("OTHER"))
    sky.hear(flying(34_000), squitter(encoding.identity_data("OWN")))
    shown = [sky.shows(other, after_s=after_s) for after_s in (1, 20, 45)]
    assert [(each["alt_baro"], each["flight"].strip(), each["type"]) for each in shown] == [
        (34_000, "OWN", "adsb_icao"),
        (9000, "OWN", "adsb_icao"),
        (9000, "OTHER", "mode_s"),
    ]


def test_tisb_is_marked_and_gives_way_to_the_aircraft_s_own_squitters(sky):
    shown = sky.shows(*[flying(5000, df=18, status=2)] * 2)
    assert shown["type"] == "tisb_icao"
    assert {"lat", "lon", "alt_baro"} <= set(shown["tisb"])
    shown = sky.shows(flying(5200), flying(5000, df=18, status=2))
    assert (shown["type"], shown["alt_baro"], shown["tisb"]) == ("adsb_icao", 5200, [])


@pytest.mark.parametrize(
    ("control", "imf", "expected"),
    [
        (0, 1, {"4b1234": "adsb_icao_nt"}), (1, 0, {"~4b1234": "adsb_other"}),
        (2, 0, {"4b1234": "tisb_icao"}), (2, 1, {"~4b1234": "tisb_trackfile"}),
        (3, 0, {"4b1234": "tisb_icao"}), (3, 1, {"~4b1234": "tisb_trackfile"}), (4, 0, {}),
        (5, 0, {"~4b1234": "tisb_other"}), (6, 0, {"4b1234": "adsr_icao"}),
        (6, 1, {"~4b1234": "adsr_other"}), (7, 0, {}),
    ],
)  # fmt: skip
def test_each_control_field_has_its_address_and_type(sky, control, imf, expected):
    bits = block(11, (1 if control == 3 else 8, 1, imf))
    shown = sky.hear(*[squitter(bits, df=18, status=control)] * 2)
    assert {address: entry["type"] for address, entry in shown.items()} == expected


def track(lat, lon, count=4, type_code=11, **header):
    blocks = (encoding.position_data(lat, lon, 9000, n % 2) for n in range(count))
    return [squitter(f"{type_code:05b}{bits[5:]}", **header) for bits in blocks]


def as_mlat(messages):
    results = heard(*messages)
    results["clock"] = MLAT_CLOCK
    return beast(results)


def outline(picture, now_s, wall_s=0.0):
    return picture.files(now_s, wall_s)["outline.json"]["actualRange"]["last24h"]["points"]


def test_an_aircraft_has_its_distance_and_direction_from_the_receiver(sky):
    for address, (lat, lon, nm, degrees) in enumerate([(48, 8, 60, 0), (47, 7, 40.9, 270.4)]):
        shown = sky.hear(*track(lat, lon, address=address))[f"{address:06x}"]
        assert (shown["r_dst"], shown["r_dir"] % 360) == pytest.approx((nm, degrees), abs=0.06)
    assert sky.map.files(1, 0)["receiver.json"]["outlineJson"] is True


def test_without_a_place_there_is_no_distance_and_no_outline():
    picture = AircraftMap(None, 1)
    picture.update(heard(*track(48, 8)), 0)
    files = picture.files(0, 0)
    assert files["aircraft.json"]["aircraft"][0].keys() & {"lat", "r_dst", "r_dir"} == {"lat"}
    assert "outlineJson" not in files["receiver.json"]
    assert (outline(picture, 0), picture.take_range_m()) == ([], 0)


def test_only_our_own_trusted_positions_count_for_range():
    picture = AircraftMap(HOME, 1)
    picture.update(heard(*track(49, 8, count=3, address=1)), 0)
    picture.update(heard(*track(49, 9, address=2)), 0, remote=True)
    picture.update(heard(*track(49, 10, address=3, df=18, status=2)), 0)
    picture.update(heard(*track(49, 11, address=4, df=18, status=6)), 0)
    picture.update(heard(*track(49, 7, address=5, type_code=18)), 0)
    picture.add_mlat_results(as_mlat(track(49, 6, address=6)), 0)
    picture.update(heard(*track(48, 8, address=7), *track(47.5, 8, address=8)), 0)
    assert picture.counts(0)["with_position"] == 8
    assert outline(picture, 0) == [[48, 8, 9000]]
    assert [picture.take_range_m() for _ in range(2)] == pytest.approx([111_190, 0], abs=20)


def test_the_outline_goes_round_by_bearing_changes_every_15_s_and_lasts_a_day():
    picture = AircraftMap(HOME, 1)
    picture.update(heard(*track(46.5, 7.5, address=1)), 0)
    assert outline(picture, 0) == [[46.5, 7.5, 9000]]
    picture.update(heard(*track(48, 8, address=2)), 1)
    assert len(outline(picture, 14)) == 1
    assert [point[0] for point in outline(picture, 15, 7200)] == [48, 46.5]
    assert [len(outline(picture, h * 3600, h * 3600)) for h in (24, 25, 26, 27)] == [2, 1, 1, 0]


@pytest.fixture
def kept():
    picture = AircraftMap(HOME, 1)
    picture.files(0, 1.8e9)
    picture.update(heard(*track(48, 8)), 1)
    return picture.kept()


def test_the_outline_outlasts_a_restart_with_an_unset_clock_but_not_a_move(kept):
    picture, moved = AircraftMap(HOME, 1), AircraftMap((40, 8), 1)
    picture.restore(kept)
    moved.restore(kept)
    assert outline(picture, 0, wall_s=30) == outline(moved, 0, 1.8e9) == []
    assert outline(picture, 20, 1.8e9 + 600) == [[48, 8, 9000]]


def test_a_damaged_outline_is_ignored_with_a_warning(kept, caplog):
    picture = AircraftMap(HOME, 1)
    flipped = kept[:40] + bytes([kept[40] ^ 1]) + kept[41:]
    for damaged in (b"", kept[:-3], flipped, kept.replace(b"outline 1", b"outline 2")):
        picture.restore(damaged)
    assert caplog.text.count("ignoring the saved range outline") == 4
    assert outline(picture, 0, 1.8e9) == []


def test_aircraft_tracks_positions_and_messages_are_counted():
    picture = AircraftMap(HOME, 1)
    taxiing = squitter(surface_block(*HOME, 0), address=2)
    picture.update(heard(*track(48, 8, address=1), taxiing, taxiing, encoding.all_call(3)), 0)
    picture.update(heard(encoding.all_call(1), b"\x12\x00"), 30, remote=True)
    picture.add_mlat_results(as_mlat(track(46, 8, address=4)), 30)
    totals = {
        "tracks": 4, "airborne_positions": 4, "surface_positions": 2,
        "messages_by_df": {11: 1, 17: 6}, "remote_messages_by_df": {11: 1},
        "mode_ac": 0, "remote_mode_ac": 1,
    }  # fmt: skip
    assert picture.counts(30) == totals | {
        "with_position": 3, "without_position": 0, "single_message_tracks": 0,
        "by_type": {"adsb_icao": 2, "mlat": 1},
    }  # fmt: skip
    assert picture.counts(70) == totals | {
        "with_position": 1, "without_position": 1, "single_message_tracks": 1,
        "by_type": {"adsb_icao": 1, "mlat": 1},
    }  # fmt: skip
    assert picture.files(70, 0)["aircraft.json"]["messages"] == 8


def test_the_statistics_have_readsb_s_keys_and_count_mode_ac_apart():
    picture = AircraftMap(HOME, 1)
    statistics = Statistics(MAP, picture, 0)
    assert statistics.content(0, 0)["total"]["tracks"] == {"all": 0, "single_message": 0}
    for step in range(1, 13):
        messages = heard(*track(48, 8, address=step), b"\x12\x00")
        messages["level"] = 1
        picture.update(messages, 10 * step)
        statistics.add_messages(messages, remote=False)
        statistics.mark(10 * step, {})
    stats = statistics.content(120, 0)
    for period, steps in ((stats["last1min"], 6), (stats["total"], 12)):
        assert (period["local"]["modeac"], period["remote"]["modeac"]) == (steps, 0)
        assert (period["messages"], period["position_count_total"]) == (4 * steps, 4 * steps)
        assert (period["tracks"]["all"], period["local"]["signal"]) == (steps, 0)
        assert period["cpr"] == {"global_ok": 0, "local_ok": 0}
    assert stats["aircraft_count_by_type"] == {"adsb_icao": stats["aircraft_with_pos"]}


def test_our_own_level_is_shown_before_another_receiver_s(sky):
    sky.map.update(heard(flying(9000), flying(9000), level=1), 0, remote=True)
    assert sky.shows()["rssi"] == 0
    sky.hear(flying(9000))
    sky.map.update(heard(flying(9000), level=1), 1, remote=True)
    assert sky.shows()["rssi"] == -20


def test_the_level_is_the_mean_power_of_the_last_eight_messages_that_have_one(sky):
    sky.map.update(heard(flying(9000), flying(9000), level=0), 0, remote=True)
    assert "rssi" not in sky.shows()
    messages = heard(*[flying(9000)] * 10)
    messages["level"] = 1, *[0.1] * 7, 0.3, 0
    sky.map.update(messages, 1, remote=True)
    assert sky.shows()["rssi"] == -17


@pytest.mark.parametrize(
    "message", [flying(9000), flying(9000, df=18, status=2), encoding.all_call(0x4B1234)]
)
def test_an_aircraft_is_shown_from_its_second_message(sky, message):
    assert (sky.hear(message), sky.map.counts(1)["by_type"]) == ({}, {})
    assert sky.shows(message)["messages"] == 2


def test_a_full_map_forgets_the_aircraft_heard_longest_ago(monkeypatch):
    monkeypatch.setattr(aircraft, "MAX_AIRCRAFT", 2)
    sky = Sky()
    shown = sky.hear(*track(48, 8, address=1), *map(encoding.all_call, (2, 2, 3, 3)))
    assert [(address, "lat" in entry) for address, entry in shown.items()] == [
        ("000002", False),
        ("000003", False),
    ]
