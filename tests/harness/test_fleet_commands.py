"""The simulation of commands passes on the product, and finds the faults that are put into it."""

import contextlib
import re

import pytest
from msgspec.structs import replace

from coherer_central.fleet import commanding, courier, desired_store
from coherer_central.fleet.desired_state import State
from coherer_core.uplink.exchange import Change, Command, Refusal
from coherer_node.outbox import remote
from tests.harness.fleet_sim import commands


@pytest.mark.long
def test_every_node_ends_in_the_state_that_central_shows(tmp_path):
    simulation = commands.CommandSimulation(tmp_path, seed=1)
    with simulation.central.serving():
        assert list(simulation.run(rounds=6)) == []
    assert len(+simulation.played) == 13  # each act, a repeat and a refusal


def refuse_a_command_whole(patch):
    usable_part = remote._usable_part

    def all_or_nothing(change, *arguments):
        usable, refusals = usable_part(change, *arguments)
        return Change() if refusals else usable, refusals

    patch.setattr(remote, "_usable_part", all_or_nothing)


def refuse_a_list_for_one_entry(patch):
    without = Change.without
    patch.setattr(
        Change, "without", lambda c, found: without(c, [Refusal(r.setting, "") for r in found])
    )


def send_only_the_commanded_settings(patch):
    patch.setattr(courier, "_offer", lambda row, _: [Command(row.revision, row.state.change)])


def trust_a_confirmation_for_good(patch):
    commands_for = courier.Courier.commands_for

    def trusting(self, node, snapshot):
        return [] if self._rows[node].state.confirmed else commands_for(self, node, snapshot)

    patch.setattr(courier.Courier, "commands_for", trusting)


def take_each_repeat_for_a_new_command(patch):
    patch.setattr(commanding, "_repeated_batch", lambda *_: None)


def call_a_setting_applied_at_once(patch):
    doubting = State.doubting
    patch.setattr(State, "doubting", lambda *given: replace(doubting(*given), pending=()))


def let_no_command_expire(patch):
    steps_in_force = desired_store.steps_in_force
    patch.setattr(desired_store, "steps_in_force", lambda *given: steps_in_force(*given[:2], 0))


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        (refuse_a_command_whole, "add up to|is called applied"),
        (refuse_a_list_for_one_entry, "watch is"),
        (send_only_the_commanded_settings, "add up to"),
        (trust_a_confirmation_for_good, "add up to|is called applied"),
        (take_each_repeat_for_a_new_command, "repeats of"),
        (call_a_setting_applied_at_once, "is called applied"),
        (let_no_command_expire, "add up to|is shown as"),
    ],
)
@pytest.mark.long
def test_the_simulation_finds_a_fault(tmp_path, monkeypatch, fault, finding):
    fault(monkeypatch)
    with contextlib.closing(commands.run(tmp_path, seed=1)) as findings:
        assert any(re.search(finding, text) for text in findings)
