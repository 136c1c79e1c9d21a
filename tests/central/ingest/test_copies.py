"""Copies of a state folder, and of central's database, beyond what the fleet simulation plays."""

import shutil

import pytest

from coherer_node.outbox import table
from tests.harness.fleet_sim import scenes
from tests.harness.fleet_sim.run import Simulation


@pytest.fixture
def fleet(tmp_path):
    simulation = Simulation(tmp_path, nodes=2, seed=1)
    with simulation.central.serving():
        yield simulation


def run_for(fleet, seconds):
    fleet.play([scenes.wait(seconds)])


def get(fleet, path, **query):
    return fleet.central.client.get(f"/api/v1/{path}", params=query).raise_for_status().json()


def true_total(fleet, *names):
    return fleet.truth.total(0, 2**62, names)


def alerts(fleet, kind):
    return [alert["text"] for alert in get(fleet, "alerts")["alerts"] if alert["kind"] == kind]


def test_a_copy_that_gets_its_own_token_adds_only_its_own_work(fleet):
    first, second = fleet.nodes
    first.start()
    run_for(fleet, 60)
    first.stop()
    shutil.copytree(first.folder, second.folder)
    for node in fleet.nodes:
        node.start()
    run_for(fleet, 60)
    for node in fleet.nodes:
        node.stop()
        produced = true_total(fleet, node.name)["produced"]
        assert get(fleet, f"nodes/{node.name}/ledger")["frames"]["produced"] == produced
        assert get(fleet, "drops", node=node.name)["total"]["produced"] == produced
    assert alerts(fleet, "clone") == []


def test_frames_that_wait_in_a_copied_spill_count_for_each_copy_and_it_says_so(fleet):
    node = fleet.nodes[1]
    node.start()
    node.overloaded = True
    run_for(fleet, 20)
    node.stop()
    waiting = get(fleet, "nodes/node1/ledger")["frames"]["pending"]
    twin = node.twin(node.folder.with_suffix(".twin"))
    shutil.copytree(node.folder, twin.folder)
    for machine in (node, twin):
        machine.overloaded, fleet.script.running = False, [machine]
        machine.start()
        run_for(fleet, 30)
        machine.stop()
    true, frames = true_total(fleet, "node1"), get(fleet, "nodes/node1/ledger")["frames"]
    assert (
        frames["produced"] == true["produced"] + waiting == frames["decoded"] + frames["rejected"]
    )
    assert get(fleet, "drops")["total"]["produced"] == frames["produced"]
    assert f"The {waiting} frames pending then count for each" in alerts(fleet, "clone")[0]


def assert_counted_once(fleet):
    true, report = true_total(fleet, "node0", "node1"), get(fleet, "drops")["total"]
    for term in ("produced", "decoded", "rejected", "messages"):
        assert report[term] == true[term]


def copy_of(node, machine=None):
    machine = machine or node.twin(node.folder.with_suffix(".twin"))
    shutil.copytree(node.folder, machine.folder)
    return machine


def test_a_copy_of_a_running_node_that_reports_first_leaves_no_crash_behind(fleet):
    node = fleet.nodes[0]
    node.start()
    run_for(fleet, 30)
    node.cut_off = True
    run_for(fleet, 30)
    twin = copy_of(node)
    run_for(fleet, 60)
    twin.start()
    fleet.script.running.append(twin)
    run_for(fleet, 30)
    assert get(fleet, "drops")["total"]["blind_seconds"] >= 60
    node.cut_off = False
    run_for(fleet, 30)
    for machine in (node, twin):
        machine.stop()
    assert_counted_once(fleet)
    assert get(fleet, "drops")["total"]["blind_seconds"] == 0
    assert get(fleet, "nodes/node0/ledger")["blind_seconds"] == 0
    assert get(fleet, "nodes/node0/gaps")["gaps"] == []
    assert list(fleet.check_ledgers()) == []


@pytest.mark.parametrize("order", ["copy first", pytest.param("together", marks=pytest.mark.long)])
@pytest.mark.parametrize("has_own_token", [False, True])
def test_a_backlog_that_two_copies_share_is_counted_once(fleet, monkeypatch, order, has_own_token):
    node = fleet.nodes[0]
    node.start()
    run_for(fleet, 20)
    node.cut_off = True
    run_for(fleet, 120)
    node.stop()
    twin = copy_of(node, fleet.nodes[1] if has_own_token else None)
    twin.cut_off, fleet.script.running = True, [node, twin]
    node.start()
    with monkeypatch.context() as patch:
        if not has_own_token:
            patch.setitem(table.SHARES, "reports", 3e-5)  # Only the copy must merge its reports.
        twin.start()
    run_for(fleet, 30)
    if order == "together":
        monkeypatch.setattr(table, "MAX_RECORDS", 7)
    for machine in (twin, node) if order == "copy first" else (node, twin):
        machine.cut_off = False
        run_for(fleet, 0 if order == "together" else 30)
    run_for(fleet, 300 if order == "together" else 0)
    for machine in (node, twin):
        machine.stop()
    assert_counted_once(fleet)
    if has_own_token:
        own = get(fleet, "drops", node="node1")["total"]["produced"]
        assert own == true_total(fleet, "node1")["produced"]


def test_what_a_node_cannot_send_again_to_a_restored_central_is_reported(fleet, monkeypatch):
    monkeypatch.setitem(table.SHARES, "reports", 3e-5)  # room for about 25
    node, central = fleet.nodes[0], fleet.central
    node.start()
    run_for(fleet, 60)
    central.back_up()
    backed_up_ns = central.now_ns
    run_for(fleet, 300)
    central.restore()
    run_for(fleet, 30)
    node.stop()

    gaps = get(fleet, "nodes/node0/gaps", kind="outbox")["gaps"]
    (hole,) = (gap for gap in gaps if gap["policy"] != "merged")
    assert (hole["policy"], hole["class"]) == ("missing", "reports")
    assert hole["from_ns"] == pytest.approx(backed_up_ns, abs=15e9)
    report = get(fleet, "drops")
    in_hole = fleet.truth.total(hole["from_ns"], hole["to_ns"], ["node0"])["messages"]
    assert report["total"]["messages"] + in_hole == true_total(fleet, "node0")["messages"]
    assert report["sentence"].startswith("Records of this period are missing, because central lost")
    assert "central lost them" in alerts(fleet, "records")[0]
    assert list(fleet.check_ledgers()) == []
