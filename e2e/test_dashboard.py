"""`npusched dashboard`, in a real browser."""

import http.client

import pytest
from playwright.sync_api import expect

from e2e import browsing

expect.set_options(timeout=30_000)
MARKUP = "<img src=x onerror=alert(1)>"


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
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
    own = ("http://127.0.0.1:", "file:")
    page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
    yield page
    page.close()
    assert not problems


def test_from_an_empty_cluster_down_to_a_broken_chip(cluster, page, tmp_path):
    cluster.start()
    with browsing.dashboard(cluster.sandbox.kubeconfig) as (process, url):
        page.goto(url)
        main = page.locator("main")
        expect(main).to_contain_text("No node advertises NPUs")
        cluster.add_nodes(4, "a3", super_pod_size=2)
        block = {"sp-block": "32", "npusched.io/time-limit": "4h"}
        cluster.job("train", 2, 16, labels={"fault-scheduling": "force"}, annotations=block)
        before = cluster.running("train", 2)
        cluster.nodes.fault(before[1].node, "chip", 5)
        after = cluster.running("train", 2, replacing=before)
        cluster.job("next", 2, 16, annotations={"sp-block": "32"})
        cluster.job("odd", annotations={"sp-block": MARKUP})
        expect(page.locator("#faulty")).to_have_text("1")  # without a reload
        expect(page.locator("#used")).to_contain_text("32")
        expect(page.locator(".chips .faulty")).to_have_text("\N{MULTIPLICATION SIGN}")

        page.get_by_role("link", name="Job", exact=True).click()
        expect(page.locator(".chips .owned", has_text="A")).to_have_count(32)
        page.get_by_role("link", name="Super-pod 0").click()
        expect(page.locator(".node")).to_have_count(2)
        page.locator(".node", has_text=before[1].node).click()
        expect(page.locator(".tile.bad")).to_contain_text("Chip 5")
        page.get_by_role("link", name=f"{cluster.namespace}/train", exact=True).click()
        expect(main).to_contain_text(after[1].node)
        expect(main).to_contain_text("running again")

        page.get_by_role("link", name="Queues").click()
        expect(page.locator(".gantt")).to_contain_text("ends within 4 h")
        page.get_by_role("link", name=f"{cluster.namespace}/next", exact=True).last.click()
        expect(main).to_contain_text("To start it")
        page.goto(f"{url}/jobs/{cluster.namespace}/odd")
        expect(main).to_contain_text(MARKUP)
        assert page.goto(f"{url}/jobs/{MARKUP}").status == 404
        expect(main).to_contain_text(f"no NPU job called {MARKUP}")

        page.goto(f"{url}/report?by=namespace")
        expect(page.locator("tr", has_text=cluster.namespace)).to_have_count(1)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        process.terminate()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")

    cluster.cli("report", file := tmp_path / "report.html")
    page.goto(file.as_uri())
    expect(page.locator(".chart .used").last).to_be_attached()


def test_it_only_reads_answers_only_to_its_own_name_and_says_when_it_is_blind(bare_cluster):
    cluster = bare_cluster
    proxy = cluster.proxy("extender")
    with browsing.dashboard(proxy.kubeconfig) as (_, url):

        def ask(path="/", host=None, method="GET"):
            connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=30)
            connection.request(method, path, headers={"Host": host} if host else {})
            response = connection.getresponse()
            return response.status, response.read().decode()

        for host in ("localhost", "localhost:9000", "[::1]:80"):
            assert ask(host=host)[0] == 200
        for host in ("example.test", "localhost.example.test:80", "127.0.0.1:80@example.test"):
            assert [ask(path, host)[0] for path in ("/", "/static/live.js")] == [403, 403]
        assert ask(method="POST")[0] == 405
        assert ask("/report?since=soon")[0] == ask("/?colour=red")[0] == 400
        assert [ask(path)[0] for path in ("/queues", "/jobs", "/report")] == [200] * 3
        assert not proxy.writes
        taken = cluster.cli("dashboard", "--port", url.rpartition(":")[2], check=False)
        assert taken.returncode == 1 and "another --port" in taken.stderr
        cluster.plane.apiserver.kill()
        cluster.wait(lambda: "The cluster cannot be read" in ask()[1], "the warning")
