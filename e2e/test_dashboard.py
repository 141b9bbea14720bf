"""`npusched dashboard`, in a real browser."""

import csv
import http.client
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from e2e import browsing
from e2e.harness.proxy import Proxy
from e2e.test_queue import reason
from e2e.test_shares import NPU, limit

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"width": 375, "height": 700}
DAY = 86400
# Caps the pause between a page's updates. The page makes it ten times as long as the last update
# took, which on a busy machine is up to 20 s for each change that a test waits for.
PROMPT_UPDATES = """{
  const later = setTimeout;
  window.setTimeout = (work, ms, ...rest) =>
    later(work, work.name === "refresh" ? Math.min(ms, 1000) : ms, ...rest);
}"""


@pytest.fixture(scope="module")
def browser():
    if not browsing.CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with browsing.chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, a blocked asset, or a request to anywhere else."""
    page, problems = browser.new_page(), []
    page.add_init_script(PROMPT_UPDATES)
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
    own = ("http://127.0.0.1:", "file:")
    page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
    yield page
    page.close()
    assert not problems


def visit(page, address):
    """Opens the printed address, and returns that of the pages' root, without the last slash."""
    page.goto(address)
    expect(page).not_to_have_url(re.compile("token"))
    return page.url.removesuffix("/")


def assert_links_keep_to_the_root(page):
    """The cookie is sent nowhere else."""
    read = "all => all.map(each => each.href ?? each.src ?? each.action)"
    root = page.evaluate("document.baseURI")
    links = page.locator("[href], [src], [action]").evaluate_all(read)
    assert [link for link in links if not link.startswith(root)] == []


def assert_fits_a_phone(page):
    before = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
    for box in (cell.bounding_box() for cell in page.locator("td.why").all()):
        assert not box or (box["width"] > 250 and box["height"] < 250), page.url
    page.set_viewport_size(before)


def test_from_an_empty_cluster_down_to_a_broken_chip(cluster, page, tmp_path):
    cluster.start()
    with browsing.dashboard(cluster.sandbox.kubeconfig) as (process, address):
        url, main = visit(page, address), page.locator("main")
        expect(main).to_contain_text("No node advertises NPUs")
        cluster.add_nodes(4, "a3", super_pod_size=2)
        expect(main).to_contain_text("All is quiet")
        block = {"sp-block": "32", "npusched.io/time-limit": "4h"}
        cluster.job("train", 2, 16, labels={"fault-scheduling": "force"}, annotations=block)
        before = cluster.running("train", 2)
        cluster.nodes.fault(before[1].node, "chip", 5)
        after = cluster.running("train", 2, replacing=before)
        cluster.job("next", 2, 16, annotations={"sp-block": "32"})
        cluster.job("odd", annotations={"sp-block": MARKUP})
        cluster.nodes.fault(before[0].node, "chip-network", 1)
        cluster.nodes.fault(before[0].node, "chip-subhealth", 2)
        cluster.nodes.fault(before[1].node, "switch-subhealth")
        expect(page.locator("#faulty")).to_have_text("1")  # without a reload
        expect(page.locator("#used")).to_contain_text("32")
        expect(page.locator(".chips .faulty")).to_have_text("\N{MULTIPLICATION SIGN}")
        expect(page.locator(".chips .impaired")).to_have_text(["!", "!"])
        for words in ("1 sub-healthy, 1 link down", "its switch is sub-healthy, 1 faulty"):
            expect(page.locator("aside")).to_contain_text(words)

        page.get_by_role("link", name="Job", exact=True).click()
        expect(page.locator(".chips .owned", has_text="A")).to_have_count(32)
        assert_links_keep_to_the_root(page)
        assert_fits_a_phone(page)
        page.get_by_role("link", name="Super-pod 0").click()
        expect(page.locator(".node")).to_have_count(2)
        page.locator(".node", has_text=before[1].node).click()
        expect(page.locator(".tile.bad")).to_contain_text("Chip 5")
        assert_fits_a_phone(page)
        page.get_by_role("link", name=f"{cluster.namespace}/train", exact=True).click()
        expect(main).to_contain_text("running again")
        for layout in (before, after):
            expect(page.locator("#runs")).to_contain_text(layout[1].node)
            expect(page.locator("#goodput")).to_contain_text("%")
        assert_fits_a_phone(page)

        assert_links_keep_to_the_root(page)
        page.get_by_role("link", name="Queues").click()
        expect(page.locator(".gantt")).to_contain_text("ends within 4 h")
        expect(page.locator("#waiting .why")).to_have_count(2)
        assert_fits_a_phone(page)
        page.get_by_role("link", name=f"{cluster.namespace}/next", exact=True).last.click()
        expect(main).to_contain_text("To start it")
        page.goto(f"{url}/jobs/{cluster.namespace}/odd")
        expect(main).to_contain_text(MARKUP)
        assert page.goto(f"{url}/jobs/{MARKUP}").status == 404
        expect(main).to_contain_text(f"no NPU job called {MARKUP}")

        page.goto(f"{url}/report?by=namespace")
        rows = page.locator("#accounts tr", has_text=cluster.namespace)
        expect(rows).to_have_count(1)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        process.terminate()
        expect(page.locator("#offline")).to_be_visible()
        expect(page.locator("#pulse")).to_have_text("Not live")

    cluster.cli("report", file := tmp_path / "report.html")
    page.goto(file.as_uri())
    expect(page.locator(".chart .used").last).to_be_attached()


def test_jobs_that_stop_suffer_move_or_go_are_shown_as_such(cluster, page):
    nodes, home = cluster.add_nodes(6, "950", super_pod_size=3), cluster.namespace
    policy = {"huawei.com/schedule_policy": "chip8-node8-ra64-sp", "sp-block": "8"}
    atlas_950 = {"resource": "huawei.com/npu", "annotations": policy}
    retries = {"fault-scheduling": "force", "fault-retry-times": "1"}
    spent = cluster.job("spent", labels=retries, **atlas_950)
    with browsing.dashboard(cluster.sandbox.kubeconfig) as (_, address):
        url, main = visit(page, address), page.locator("main")
        page.goto(f"{url}/jobs")
        page.get_by_label("Find jobs").fill("half typed")
        first = cluster.running("spent")
        cluster.finish(first[0].pod)
        (seat,) = cluster.running("spent", replacing=first).values()
        cluster.finish(seat.pod)
        expect(page.locator("tr", has_text="spent")).to_contain_text("no fault-retry-times left")
        expect(page.locator(".tag")).to_have_text("stopped")
        expect(page.get_by_label("Find jobs")).to_have_value("half typed")
        expect(page.get_by_label("Find jobs")).to_be_focused()
        assert_fits_a_phone(page)

        for number in range(2):
            shown = page.request.get(f"{url}/?in=Super-pod {number}").text()
            assert ("Stopped jobs" in shown) == (nodes.index(seat.node) // 3 == number)

        cluster.delete(spent)
        page.goto(f"{url}/jobs?find={home}/spent")
        expect(page.locator(".tag")).to_have_text("deleted")
        cluster.job("spent", **atlas_950)
        (seat,) = cluster.running("spent").values()
        cluster.nodes.fault(seat.node, "chip")
        page.goto(f"{url}/jobs/{home}/spent")
        expect(main).to_contain_text("Without fault-scheduling")
        expect(page.locator("h1 .tag")).to_have_text("running, with a warning")
        expect(page.locator("#incidents")).to_contain_text("deleted job")
        expect(page.locator("#ranks")).to_contain_text("(logical 0-7)")
        assert_fits_a_phone(page)

        cluster.job("mover", **atlas_950)
        (seat,) = (layout := cluster.running("mover")).values()
        page.goto(f"{url}/nodes/{seat.node}")
        cluster.cli("drain", seat.node)
        expect(page.locator("#conditions")).to_contain_text(f"The drain has moved {home}/mover.")
        expect(page.locator("#incidents")).to_contain_text("Drained")
        assert_fits_a_phone(page)
        cluster.running("mover", replacing=layout)
        taken = {pod["spec"]["nodeName"] for pod in cluster.bound()} | {seat.node}
        later, gone, *_ = (node for node in nodes if node not in taken)
        cluster.cli("drain", later, "--at", "4h")
        cluster.nodes.fault(gone, "plugin")
        cluster.deployment("prefill", 2)
        page.goto(f"{url}/")
        expect(page.locator("aside li", has_text=seat.node)).to_contain_text("drained")
        expect(page.locator("aside li", has_text=later)).to_contain_text("to be drained at")
        expect(main).to_contain_text(f"no longer advertised by {gone}")
        page.goto(f"{url}/jobs/{home}/prefill")
        expect(page.locator("#replicas td.name")).to_have_count(2)


def test_the_page_the_cli_the_events_and_the_extender_agree_through_a_reclaim(cluster, page):
    team = {"deserved": {NPU: 8}, "parent": "lab"}
    queues = {"lab": {"deserved": {NPU: 16}}, "red": team, "blue": team, "redder": {}}
    cluster.configure({"queues": queues, "queue": {"minRunSeconds": 0}})
    cluster.add_nodes(2)
    cluster.add_nodes(1, "310p")
    cluster.start()

    def submit(name, queue):
        cluster.job(name, labels={"npusched.io/queue": queue}, annotations=limit("2h"))

    def published():
        found = cluster.config_map("npusched", "npusched-answers", "answers.json") or {}
        return [each for each in found.get("waiting", ()) if each["start"]]

    def agreed(names):
        """The line, if all four have it alike and the extender kept to it meanwhile."""
        line = published()
        if len(line) != len(names) or {each["name"] for each in line} - names:
            return None
        rows = [
            [
                *(str(each["position"]), f"{cluster.namespace}/{each['name']}", each["queue"], "8"),
                *(time.strftime("%Y-%m-%d %H:%M", time.gmtime(each["start"])), each["reason"]),
            ]
            for each in line
        ]
        cells = "rows => rows.slice(1).map(row => [...row.cells].map(cell => cell.textContent))"
        told = (
            f"{each['reason']} {each['estimate']}"
            in [event["message"] for event in cluster.events(each["name"], "Waiting")]
            for each in line
        )
        if page.locator("#waiting tr").evaluate_all(cells) != rows or not all(told):
            return None
        view = json.loads(cluster.cli("queue", "-o", "json").stdout)
        if published() != line:
            return None
        assert view["source"]["published"] and rows == [
            [
                *(str(job["position"]), f"{job['namespace']}/{job['name']}", job["queue"], "8"),
                *(job["estimatedStart"][:16].replace("T", " "), job["reason"]),
            ]
            for job in view["waiting"]
        ]
        keys = ("share", "used", "borrowed", "wanted", "deserved", "guarantee", "capability")
        for queue in view["queues"]:
            for kind, has in queue["resources"].items():
                row = page.locator(f'.shares[data-key="{kind}"] tr[data-key="{queue["name"]}"] .n')
                figures = (queue["weight"], *(has[key] for key in keys))
                expect(row).to_have_text(["-" if n is None else f"{n:g}" for n in figures])
        return line

    with (
        closing(Proxy(cluster.plane, cluster.sandbox.api)) as proxy,
        browsing.dashboard(proxy.kubeconfig) as (_, address),
    ):
        url = visit(page, address)
        page.goto(f"{url}/queues")
        for name in ("red-a", "red-b"):
            submit(name, "red")
            cluster.running(name)
        submit("red-c", "red")
        cluster.wait(lambda: agreed({"red-c"}), "all four to agree before the reclaim", 60)
        submit("blue-a", "blue")
        cluster.running("blue-a")
        submit("blue-b", "blue")
        (victim,) = (name for name in ("red-a", "red-b") if not cluster.bound(name))
        waiting = {victim, "red-c", "blue-b"}
        cluster.wait(lambda: agreed(waiting), "all four to agree after the reclaim", 60)
        expect(page.locator(".shares")).to_have_count(2)
        expect(page.locator("#source")).to_contain_text(re.compile(r"had decided \d+ s ago"))
        assert f"{cluster.namespace}/{victim}" in reason(cluster, "blue-a", kind="Preempting")

        for queue, jobs in (("lab", 5), ("red", 3), ("redder", 0)):
            page.goto(f"{url}/jobs?queue={queue}")
            expect(page.locator("td.name")).to_have_count(jobs)
        page.goto(f"{url}/jobs/{cluster.namespace}/{victim}")
        expect(page.locator("#standing")).to_contain_text("queue 'blue' reclaimed its NPUs")
        proxy.silence_watches()
        expect(page.locator("#blind")).to_be_visible()
        expect(page.locator("#no-extender")).to_have_count(0)
        proxy.restore()
        expect(page.locator("#pulse")).to_contain_text("Live,")


def test_a_report_of_weeks_on_a_phone_through_a_stall(bare_cluster, page, tmp_path):
    cluster, start = bare_cluster, (time.time() // DAY - 30) * DAY
    (config := tmp_path / "settings.yaml").write_text(f"namespace: {cluster.namespace}")

    def write(first, days):
        where = cluster.sandbox.kubeconfig, cluster.namespace, start + first * DAY, days
        command = [sys.executable, "-m", "tests.ledger.days", *map(str, where)]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[1])

    def date(day):
        return time.strftime("%Y-%m-%d", time.gmtime(start + day * DAY))

    write(0, 28)
    page.set_viewport_size(PHONE)
    with (
        closing(Proxy(cluster.plane, cluster.sandbox.api)) as proxy,
        browsing.dashboard(proxy.kubeconfig, "--config", config) as (_, address),
    ):
        url, main = visit(page, address), page.locator("main")
        pulse, used = page.locator("#pulse"), page.locator("tfoot .n").first
        page.goto(f"{url}/report?since={date(7)}T08:00+08:00&until={date(21)}&by=namespace")
        expect(used).to_have_text(f"{14 * 2880:,}")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download CSV").click()
        rows = csv.DictReader(download.value.path().read_text().splitlines())
        assert [row["chipHours"] for row in rows if row["namespace"]] == [str(14 * 960)] * 3
        page.get_by_label("Until").fill("")
        page.get_by_role("button", name="Show").click()
        expect(used).to_have_text(f"{21 * 2880:,}")
        expect(pulse).to_have_text("No extender, no operator")
        expect(main).to_contain_text("so it ends early")
        assert_fits_a_phone(page)

        page.get_by_role("link", name="Node", exact=True).focus()
        page.locator("#accounts").evaluate("card => card.scrollLeft = 120")
        proxy.stall(method="GET", path=".", times=None)
        proxy.silence_watches()
        expect(page.locator("#blind")).to_contain_text("does not answer")
        expect(pulse).to_have_text("Not live")
        fresh = page.request.get(f"{url}/report?since=40d")
        assert fresh.ok and "The cluster cannot be read" in fresh.text()
        write(28, 1)
        proxy.restore()
        expect(used).to_have_text(f"{22 * 2880:,}")
        expect(page.locator("#blind")).to_have_count(0)
        expect(page.get_by_role("link", name="Node", exact=True)).to_be_focused()
        assert page.locator("#accounts").evaluate("card => card.scrollLeft") == 120

        page.goto(f"{url}/jobs?find=run-{start + 9 * DAY:.0f}-7")
        page.locator("td.name a").click()
        expect(page.locator("#runs tr").last).to_contain_text(re.compile(rf"{date(9)}.*n7", re.S))
        page.locator("h1").select_text()
        expect(pulse).to_contain_text("Paused")


@contextmanager
def another_server():
    """Yields its address on loopback, and the headers of each request that it has had."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def test_a_server_on_another_port_gets_neither_the_cookie_nor_its_path(bare_cluster, page):
    with (
        browsing.dashboard(bare_cluster.sandbox.kubeconfig) as (_, address),
        another_server() as (other, heard),
    ):
        page.goto(address.replace("/?", "/jobs?state=waiting&"))
        expect(page).not_to_have_url(re.compile("token"))
        jobs = page.url
        with page.expect_navigation():
            page.evaluate("address => location.href = address", other)
        for path in ("/jobs", "/static/live.js"):
            page.goto(other + path)
        assert len(heard) >= 3
        assert {each["Cookie"] for each in heard} == {None}
        # The browser may ask for that server's icon, in the name of that server's own page.
        assert all((each["Referer"] or other).startswith(other) for each in heard)

        assert jobs.endswith("/jobs?state=waiting") and page.goto(jobs).ok
        page.get_by_label("Find jobs").fill("train")
        with page.expect_navigation(url=re.compile("find=train")) as search:
            page.keyboard.press("Enter")
        assert search.value.ok
        for name in ("Map", "Queues", "Jobs", "Report", "npusched"):
            with page.expect_navigation() as click:
                page.get_by_role("link", name=name, exact=True).click()
            assert click.value.ok
            assert_links_keep_to_the_root(page)


def test_it_only_reads_and_answers_only_to_its_token_and_its_own_name(bare_cluster):
    cluster = bare_cluster
    proxy = cluster.proxy("extender")
    with browsing.dashboard(proxy.kubeconfig) as (_, address):
        site, token = re.fullmatch(r"http://(.*)/\?token=(\w{48})", address).groups()

        def ask(path="/", method="GET", given=token, **headers):
            connection = http.client.HTTPConnection(site, timeout=30)
            query = f"{'&' if '?' in path else '?'}token={given}" if given is not None else ""
            connection.request(method, path + query, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.getheader("Set-Cookie")

        for path in ("/", "/report.csv", "/static/live.js", "/nowhere"):
            for given in (None, "", token[:-1], "%C3%A9"):
                status, text, cookie = ask(path, given=given)
                assert (status, cookie) == (403, None) and "with its token" in text
        cookie, root = re.fullmatch(r"(.*?);.* Path=(/\w{32}/);.*", ask()[2]).groups()
        for sent, status in ((cookie, 200), (cookie[:-1], 403), ("", 403)):
            assert ask(root, given=None, Cookie=sent)[0] == status
        assert ask(f"{root}jobs")[0] == 200
        for host in ("localhost", "localhost:9000", "[::1]:80"):
            assert ask(Host=host)[0] == 200
        for host in ("example.test", "localhost.example.test:80", "127.0.0.1:80@example.test"):
            assert [ask(path, Host=host)[0] for path in ("/", "/static/live.js")] == [403, 403]
        assert ask(method="POST")[0] == 405
        for path in ("/report?since=soon", "/report.csv?by=x", "/?colour=red", "/jobs?state=x"):
            assert ask(path)[0] == 400
        assert [ask(path)[0] for path in ("/queues", "/jobs", "/report")] == [200] * 3
        assert not proxy.writes
        taken = cluster.cli("dashboard", "--port", site.rpartition(":")[2], check=False)
        assert taken.returncode == 1 and "another --port" in taken.stderr
        cluster.plane.apiserver.kill()
        cluster.wait(lambda: "The cluster cannot be read" in ask()[1], "the warning")
