"""A bad token is refused whatever the browser holds, and every page says who is logged in."""

import httpx
from playwright.sync_api import expect

from tests.central.fleet.operating import run
from tests.support.browser import MARKUP, browser
from tests.support.threaded import ThreadedCentral


def test_a_browser_is_told_who_it_is_and_that_a_revoked_token_is_refused(tmp_path):
    with ThreadedCentral(str(tmp_path / "central.db")) as central, browser() as page:
        central.add_node("north")
        revoked = run(central.db, "add-operator", "bob")
        link = run(central.db, "login-link", "bob", "--url", central.url)
        viewer = run(central.db, "add-operator", MARKUP, "--read-only")
        run(central.db, "revoke", "bob")
        who, main = page.locator("#viewer"), page.locator("main")

        def submit(token):
            page.fill("[name=token]", token)
            with page.expect_navigation() as navigation:
                page.get_by_role("button", name="Log in").click()
            return navigation.value.status

        page.goto(f"{central.url}/login?token={central.operator}")
        for path in ("/", "/alerts", "/drops", "/targets", "/commands", "/nodes/north", "/nowhere"):
            page.goto(central.url + path)
            expect(who).to_contain_text("Logged in as operator (operator)")
        for present in (
            lambda: page.goto(f"{central.url}/login?token={revoked}").status,
            lambda: page.goto(link).status,
            lambda: submit(revoked),
            lambda: submit(" "),
        ):
            assert present() == 401
            expect(main).to_contain_text("That token was refused.")
            expect(main).to_contain_text("still logged in as operator")

        assert submit(viewer) == 200
        expect(who).to_contain_text(f"Logged in as {MARKUP} (read-only)")
        assert run(central.db, "end-logins", "operator") == "ended 0 logins of operator"
        page.get_by_role("button", name="Log out").click()
        expect(who).to_have_count(0)
        assert page.goto(central.url).status == 401

        submit(viewer)
        run(central.db, "revoke", MARKUP)
        assert page.goto(central.url).status == 401
        expect(main).to_contain_text("Your login has ended.")


def test_a_bad_token_in_a_header_is_refused_beside_a_good_cookie(tmp_path):
    with (
        ThreadedCentral(str(tmp_path / "central.db")) as central,
        httpx.Client(base_url=central.url) as client,
    ):
        revoked = run(central.db, "add-operator", "bob")
        run(central.db, "revoke", "bob")
        client.post("/login", data={"token": central.operator})
        for header in (f"Bearer {revoked}", f"Token {revoked}", revoked, "Bearer"):
            for path, text in (("/", "token was refused"), ("/api/v1/nodes", "is not valid")):
                answer = client.get(path, headers={"Authorization": header})
                assert (answer.status_code, text in answer.text) == (401, True)
        assert client.get("/", auth=("a proxy's user", "password")).status_code == 200
