"""Enrolment, tokens, logins and backups."""

import re
import time
import tomllib

import httpx
import pytest

from coherer_central.fleet import access
from coherer_core.errors import InputError
from tests.central.fleet.operating import run, status_of
from tests.support.running import ROOT, coherer, refusal
from tests.support.servers import SECOND, report


def test_a_backup_never_replaces_the_database_or_a_good_backup_with_nothing(tmp_path):
    url, backup = f"sqlite:///{tmp_path}/central.db", tmp_path / "backup.db"
    backup.write_text("an earlier one")
    for cause, words in (
        ("is empty", ("backup", backup)),
        ("itself", ("backup", tmp_path / "central.db")),
        ("not a backup", ("restore", backup)),
    ):
        with pytest.raises(InputError, match=cause):
            run(url, *words)
    assert backup.read_text() == "an earlier one"


def test_nodes_join_with_one_token_but_cannot_take_a_name_or_read(central):
    token = run(central.db, "add-join-token", "--group", "coast")
    joined = coherer("join", central.url, "--token", token, "--name", "new").stdout
    assert status_of(central, tomllib.loads(joined)["central"]["token"]) == 200
    assert central.get("groups") == {"groups": {"coast": ["new"]}}
    assert "already a node" in refusal("join", central.url, "--token", token, "--name", "new")
    for given in (run(central.db, "add-join-token", "--hours", 0), central.operator):
        headers = {"Authorization": f"Bearer {given}"}
        assert (
            central.client.post("/api/v1/join", json={"name": "x"}, headers=headers).status_code
            == 401
        )
    assert central.client.get("/", headers={"Authorization": f"Bearer {token}"}).status_code == 403
    assert httpx.get(f"{central.url}/login", params={"token": token}).status_code == 401


def test_join_puts_the_token_in_the_settings_and_closes_them(central, tmp_path):
    join = "join", central.url, "--token", run(central.db, "add-join-token"), "--config"
    (settings := tmp_path / "node.toml").write_text("[central\n")
    assert "not valid TOML" in refusal(*join, settings)  # before the name is taken
    settings.write_text('# mine\n[central]\ntoken = "old"\n[radio]\nppm = 3\n')
    settings.chmod(0o644)
    assert coherer(*join, settings).stdout == ""
    tables = tomllib.loads(text := settings.read_text())
    assert status_of(central, tables["central"]["token"]) == 200
    assert (tables["radio"], text[:6]) == ({"ppm": 3}, "# mine")
    assert settings.stat().st_mode & 0o777 == 0o600


def test_tokens_are_listed_rotated_and_revoked_one_kind_at_a_time(central):
    first, person = central.add_node("north"), run(central.db, "add-operator", "north")
    with pytest.raises(InputError, match="both a node and an operator"):
        run(central.db, "revoke", "north")
    second = run(central.db, "rotate", "north", "--node")
    assert [status_of(central, token) for token in (first, second)] == [200, 200]
    third = run(central.db, "rotate", "north", "--node", "--grace-hours", 0)
    assert [status_of(central, token) for token in (first, second, third)] == [401, 401, 200]
    assert len(re.findall(r"^\w{12} +node +north ", run(central.db, "tokens"), re.M)) == 1
    assert (
        run(central.db, "revoke", "north", "--operator") == "revoked 1 token of the operator north"
    )
    assert (status_of(central, third), access.holder_of(central.database, person)) == (200, None)
    assert "north" not in run(central.db, "operators")

    central.upload(third, report(messages=7))
    assert "its history stays" in run(central.db, "retire", "north")
    assert (status_of(central, third), central.get("nodes")["nodes"]) == (401, [])
    assert central.get("drops")["total"]["messages"] == 7
    assert re.search("north +retired", run(central.db, "nodes"))
    run(central.db, "add-node", "north")
    assert len(central.get("nodes")["nodes"]) == 1
    assert "retired north" in central.get("commands")["changes"][1]["text"]


def test_each_login_has_a_cookie_of_its_own_that_expires_and_can_be_ended(central):
    def logged_in(**how):
        (client := httpx.Client(base_url=central.url)).post("/login", **how)
        return client

    one, two, three = (logged_in(data={"token": central.operator}) for _ in range(3))
    cookies = [client.cookies["coherer_operator"] for client in (one, two, three)]
    assert len({*cookies, central.operator}) == 4
    assert (
        access.logged_in(central.database, cookies[0], time.time_ns() + 13 * 3600 * SECOND) is None
    )
    one.post("/logout")

    def works(cookie):
        return httpx.get(central.url, headers={"Cookie": f"coherer_operator={cookie}"}).is_success

    assert list(map(works, [*cookies, central.operator])) == [False, True, True, False]
    assert (
        central.client.get("/", headers={"Authorization": f"Bearer {cookies[1]}"}).status_code
        == 401
    )
    assert run(central.db, "end-logins", "operator") == "ended 2 logins of operator"
    assert not any(map(works, cookies))

    link = run(central.db, "login-link", "operator", "--url", central.url)
    assert [httpx.get(link).status_code for _ in range(2)] == [303, 401]
    for elsewhere in ("//evil.example", "/\\evil.example", "https://evil.example", "/\t/evil"):
        answer = httpx.post(
            f"{central.url}/login", data={"token": central.operator, "next": elsewhere}
        )
        assert answer.headers["location"] == "/"


def test_a_read_only_token_reads_and_changes_nothing(central):
    central.upload(central.add_node("north"))
    headers = {"Authorization": f"Bearer {run(central.db, 'add-operator', 'wall', '--read-only')}"}
    for path in (
        "/api/v1/nodes/north/commands",
        "/api/v1/commands?all=true",
        "/nodes/north",
        "/commands",
    ):
        assert (
            "Send</button>" not in central.client.get(path, headers=headers).raise_for_status().text
        )
        assert central.client.post(path, json={"effort": "max"}, headers=headers).status_code == 403
    assert httpx.get(f"{central.url}/healthz").json()["status"] == "ok"


def test_the_table_that_join_prints_can_be_added_to_the_example_settings():
    example = (ROOT / "deploy" / "coherer.toml").read_text()
    assert tomllib.loads(example + "\n[central]\ntoken = 't'\n")["central"] == {"token": "t"}
