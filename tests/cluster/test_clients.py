"""Credentials, proxies, throttling and Prometheus, against servers on loopback."""

import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from npu_cluster import prometheus
from npu_cluster.kube import credentials, kubeconfig, retry
from npu_cluster.kube.api import ApiError, Resource, connect
from npu_cluster.kube.proxies import proxy_for
from npu_cluster.kube.watch import Watch
from npu_cluster.settings.runtime import Metrics
from npu_operator import handlers

EXEC = "client.authentication.k8s.io/v1"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between attempts, which take no time."""
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(credentials, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(retry, "asyncio", SimpleNamespace(sleep=sleep))
    return slept


def certificate(folder, name):
    """A self-signed certificate and its key."""
    files = str(folder / f"{name}.crt"), str(folder / f"{name}.key")
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj"
    names = f"subjectAltName=DNS:{name}" + ",IP:127.0.0.1" * (name == "prometheus")
    more = [f"/CN={name}", "-addext", names, "-out", files[0], "-keyout", files[1]]
    subprocess.run([*command.split(), *more], check=True, capture_output=True)
    return files


def serving(files):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*files)
    return context


@asynccontextmanager
async def server(answer, tls=None):
    async def handle(request):
        return answer(request)

    running = RawTestServer(handle, host="127.0.0.1")
    await running.start_server(ssl=tls)
    try:
        yield str(running.make_url(""))
    finally:
        await running.close()


def config(folder, url, user, **cluster):
    document = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": url, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    (folder / "config").write_text(json.dumps(document))
    return str(folder / "config")


def plugin(folder):
    """It prints the status that `give` has stored, and fails if there is none."""
    code = f"print(open({str(folder / 'status')!r}).read())"
    return {"exec": {"apiVersion": EXEC, "command": sys.executable, "args": ["-Sc", code]}}


def give(folder, **status):
    answer = {"apiVersion": EXEC, "kind": "ExecCredential", "status": status}
    (folder / "status").write_text(json.dumps(answer))
    (folder / "token").write_text(status.get("token", "") + "\n")


class Guard:
    def __init__(self, valid):
        self.valid, self.seen = valid, []

    def __call__(self, request):
        self.seen.append(token := request.headers.get("Authorization", "").removeprefix("Bearer "))
        return web.json_response({}, status=200 if token == self.valid else 401)


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
def test_a_refused_token_is_renewed_and_a_broken_source_is_named(tmp_path, source):
    user, guard = plugin(tmp_path) if source == "exec" else {source: "token"}, Guard("one")

    async def play():
        give(tmp_path, token="one")
        async with server(guard) as url, connect(config(tmp_path, url, user)) as api:
            await api.request("POST", "/")
            give(tmp_path, token="two")
            guard.valid = "two"
            await api.request("POST", "/")
            guard.valid = "three"
            for name in ("status", "token"):
                (tmp_path / name).unlink()
            with pytest.raises(ApiError, match=r"credentials from .*config: .*No such file"):
                await api.request("POST", "/")
            with pytest.raises(ApiError, match="cannot load cluster credentials"):
                async with connect(config(tmp_path, url, user)):
                    pass
            give(tmp_path, token="three")
            await api.request("POST", "/")

    asyncio.run(play())
    assert guard.seen == ["one", "one", "two", "two", "three"]


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
def test_a_token_is_renewed_in_time_and_outlasts_a_failed_renewal(tmp_path, monkeypatch, source):
    user, guard = plugin(tmp_path) if source == "exec" else {source: "token"}, Guard("two")
    monkeypatch.setattr(kubeconfig, "REREAD_SECONDS", 0 if source == "tokenFile" else 60)

    async def play():
        give(tmp_path, token="one", expirationTimestamp="2020-01-01T00:00:00Z")
        async with server(guard) as url, connect(config(tmp_path, url, user)) as api:
            give(tmp_path, token="two", expirationTimestamp="2020-01-01T00:00:00Z")
            config(tmp_path, url, {"token": "of another context"})
            await api.request("GET", "/")
            give(tmp_path)
            await api.request("GET", "/")

    asyncio.run(play())
    assert guard.seen == ["two", "two"]


def test_we_and_kopf_use_the_server_name_the_impersonation_and_a_new_certificate(tmp_path):
    own, clients = certificate(tmp_path, "api"), {n: certificate(tmp_path, n) for n in "ab"}
    tls, seen, valid = serving(own), [], ["a"]
    tls.verify_mode = ssl.CERT_REQUIRED
    for crt, _ in clients.values():
        tls.load_verify_locations(crt)

    def answer(request):
        name = request.transport.get_extra_info("peercert")["subject"][0][0][1]
        seen.append(name)
        acting = [[k, v] for k, v in request.headers.items() if k.startswith("Impersonate-")]
        return web.json_response(acting, status=200 if name in valid else 401)

    def issue(name):
        texts = ((tmp_path / f"{name}.{kind}").read_text() for kind in ("crt", "key"))
        give(tmp_path, **dict(zip(("clientCertificateData", "clientKeyData"), texts, strict=True)))
        valid[:] = [name]

    user = plugin(tmp_path) | {"as": "ann", "as-uid": "7", "as-groups": ["x", "y"]}
    user["as-user-extra"] = {"a/b": ["c"]}
    cluster = {"certificate-authority": own[0], "tls-server-name": "api"}
    pairs = ("User", "ann"), ("Uid", "7"), ("Group", "x"), ("Group", "y"), ("Extra-a%2Fb", "c")
    acting = [[f"Impersonate-{key}", value] for key, value in pairs]

    async def as_kopf(api):
        info = await handlers.login(memo=SimpleNamespace(api=api))
        async with info.aiohttp_session as session, session.get(info.server) as response:
            return response.status, await response.json()

    async def play():
        issue("a")
        async with (
            server(answer, tls) as url,
            connect(config(tmp_path, url, user, **cluster)) as api,
        ):
            assert await api.request("GET", "/") == acting
            issue("b")
            assert [await as_kopf(api), await as_kopf(api)] == [(401, acting), (200, acting)]
            await api.request("GET", "/")

    asyncio.run(play())
    assert seen == ["a", "a", "b", "b"]


PROXIES = {
    "by default": ("https://api.corp:6443", "", True),
    "a domain": ("https://api.corp", "x, CORP", False),
    "its subdomains": ("https://api.corp", "*.corp", False),
    "only its subdomains": ("https://corp", ".corp", True),
    "no mere suffix": ("https://acorp", "corp,", True),
    "its port": ("https://api:6443", "api:6443", False),
    "another port": ("https://api", "api:6443", True),
    "a block": ("https://10.96.0.1", "10.96.0.0/12", False),
    "another block": ("https://10.0.0.1", "10.96.0.0/12,fd00::/8", True),
    "IPv6": ("https://[fd00::1]:6443", "[fd00::1]:6443", False),
    "everything": ("https://api", "*", False),
    "loopback": ("https://127.0.0.2", "", False),
    "plain HTTP has its own variable": ("http://api", "", False),
}


@pytest.mark.parametrize(("url", "exempt", "proxied"), PROXIES.values(), ids=list(PROXIES))
def test_which_proxy(url, exempt, proxied):
    environment = {"HTTPS_PROXY": "p:3128", "no_proxy": exempt}
    assert proxy_for(url, None, environment) == ("http://p:3128" if proxied else None)
    assert proxy_for(url, "https://own", environment) == "https://own"


def test_a_proxy_is_asked_and_its_password_is_not_shown(tmp_path):
    asked = []

    def refuse(request):
        asked.append((request.method, "Authorization" in request.headers))
        return web.Response(status=407)

    async def play():
        async with server(refuse) as url:
            secure, user = url.replace("http", "https"), {"token": "t"}
            proxy = {"proxy-url": url.replace("//", "//me:secret@")}
            async with connect(config(tmp_path, secure, user, **proxy)) as api:
                with pytest.raises(ApiError, match=r"the proxy .* answers 407") as raised:
                    await api.request("POST", "/")
            assert "secret" not in str(raised.value)
            with pytest.raises(ApiError, match="a socks5 proxy is not supported"):
                async with connect(
                    config(tmp_path, secure, user, **{"proxy-url": f"socks5{url[4:]}"})
                ):
                    pass

    asyncio.run(play())
    assert asked == [("CONNECT", False)]


@pytest.mark.parametrize(("times", "reported"), [(4, False), (5, True)])
def test_a_throttled_watch_waits_as_told_and_reports_only_what_lasts(
    tmp_path, pauses, times, reported
):
    states = []

    async def play():
        over = asyncio.Event()

        def answer(request):
            if "watch" not in request.query:
                meta = {"resourceVersion": "1"}
                return web.json_response({"kind": "List", "metadata": meta, "items": []})
            states.append((watch.problem, bool(watch.unreadable)))
            if len(states) <= times:
                return web.Response(status=429, headers={"Retry-After": "4"})
            over.set()
            return web.Response()

        async with server(answer) as url, connect(config(tmp_path, url, {"token": "t"})) as api:
            watch = Watch(api, Resource("a.b/v1", "cs"), print, print, timeout=9, optional=True)
            running = asyncio.create_task(watch.run())
            await over.wait()
            running.cancel()

    asyncio.run(play())
    assert states[: times + 1] == [(None, False)] * times + [(None, reported)]
    assert pauses == [4] * times


def test_prometheus_gets_its_token_and_a_slow_clock_loses_no_readings(tmp_path, monkeypatch):
    own, clock = certificate(tmp_path, "prometheus"), SimpleNamespace(monotonic=lambda: now)
    now, stamps, token = 0, {}, tmp_path / "token"
    monkeypatch.setattr(prometheus, "time", clock)

    def answer(request):
        assert request.headers["Authorization"] == f"Bearer {now}"
        values = dict.fromkeys(stamps, 50) if " and " in request.query["query"] else stamps
        result = [
            {"metric": {"node": node, "id": "0"}, "value": [9000 + now, str(value)]}
            for node, value in values.items()
        ]
        return web.json_response({"data": {"result": result}})

    async def play():
        nonlocal now
        async with server(answer, serving(own)) as url:
            settings = {"prometheusUrl": url, "tokenFile": str(token)}
            source = prometheus.Prometheus(Metrics(**settings, caFile=own[0]))
            found = []
            for now, slow in ((0, 8000), (30, 8030), (60, 8030), (200, 8030)):
                token.write_text(f"{now}\n")
                stamps.update(right=9000 + now, slow=slow, dead=8000)
                found.append(sorted(await source.readings()))
            assert await prometheus.Prometheus(Metrics(**settings)).readings() is None
            return found

    assert asyncio.run(play()) == [["right"], ["right", "slow"], ["right", "slow"], ["right"]]
