"""TLS as providers set it up, and Dragonfly's answers."""

import re
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager

import hiredis
import pytest

from tests.schedulers.bullmq.redis.store import add_failures
from tests.schedulers.bullmq.staging import kinds_in
from tests.schedulers.test_scenes import Play
from tests.support.certificates import redis_tls, self_signed
from tests.support.ports import free_port
from tests.support.scenes import Scene
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until
from unjam import scan

pytestmark = pytest.mark.live


def error_of(url):
    return scan(url).sources[0].error


def test_tls_with_a_self_signed_certificate(tmp_path):
    certificate, other = tmp_path / "server.pem", tmp_path / "other.pem"
    self_signed(other, "IP:127.0.0.1")
    with RedisServer("--tls-port", "{spare_port}", *redis_tls(certificate, "IP:127.0.0.1")) as server:
        add_failures(server.client, 1)
        secure = f"rediss://127.0.0.1:{server.spare_port}"
        for way_out in (f"ssl_ca_certs={certificate}", "ssl_cert_reqs=none"):
            assert way_out.partition("/")[0] in error_of(secure)
            assert kinds_in(scan(f"{secure}?{way_out}")) == ["exhausted-retries"]
        assert "ssl_ca_certs must hold it" in error_of(f"{secure}?ssl_ca_certs={other}")

        by_name = f"rediss://localhost:{server.spare_port}?ssl_ca_certs={certificate}"
        assert "ssl_ca_certs" not in error_of(by_name)
        assert "ssl_check_hostname=false" in error_of(by_name)
        assert kinds_in(scan(f"{by_name}&ssl_check_hostname=false")) == ["exhausted-retries"]

        assert "missing.pem" in error_of(f"{secure}?ssl_ca_certs=missing.pem")
        assert "rediss://" in error_of(secure.replace("rediss", "redis"))
        assert "TLS" in error_of(server.url.replace("redis", "rediss"))


@pytest.mark.parametrize(
    ("second_is_for", "is_trusted"), [("DNS:localhost", True), ("IP:127.0.0.1", True), ("DNS:elsewhere.invalid", False)]
)
def test_a_tls_cluster_that_announces_ip_addresses(tmp_path, second_is_for, is_trusted):
    trusted, nodes = tmp_path / "trusted.pem", []
    with ExitStack() as stack:
        for number, names in enumerate(("DNS:localhost", second_is_for)):
            tls = "--tls-port", "{spare_port}", *redis_tls(tmp_path / f"node-{number}.pem", names)
            cluster = "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-port", free_port()
            nodes.append(stack.enter_context(RedisServer(*tls, *cluster)))
            nodes[-1].client.execute_command("CLUSTER ADDSLOTSRANGE", 8192 * number, 8192 * number + 8191)
            nodes[0].client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[-1].port, cluster[-1])
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes), 60)
        trusted.write_text("".join(path.read_text() for path in tmp_path.glob("node-*.pem")))
        for node, tag in zip(nodes, ("{b}", "{a}"), strict=True):
            add_failures(node.client, 1, base=f"{tag}:mail:")
        report = scan(f"rediss://localhost:{nodes[0].spare_port}?ssl_ca_certs={trusted}")
    if is_trusted:
        assert (report.sources[0].error, len(report.findings)) == (None, 2)
    else:
        assert f"127.0.0.1:{nodes[1].spare_port} is not trusted" in report.sources[0].error
        assert "ssl_ca_certs" not in report.sources[0].error


def encoded(reply):
    match reply:
        case None:
            return b"$-1\r\n"
        case int():
            return b":%d\r\n" % reply
        case bytes():
            return b"$%d\r\n%s\r\n" % (len(reply), reply)
        case list():
            return b"*%d\r\n" % len(reply) + b"".join(map(encoded, reply))
    return b"-%s\r\n" % str(reply).encode()


@contextmanager
def as_dragonfly(server):
    """A URL at which a Valkey gives the three answers in which a Dragonfly with an emulated cluster differs."""

    def changed(command, reply):
        match [word.upper() for word in command[:2]]:
            case [b"HELLO", *_]:
                return [b"dragonfly_version", b"df-v1.30.0", *(b"cluster" if r == b"standalone" else r for r in reply)]
            case [b"CLUSTER", b"SLOTS"]:
                return [[0, 16383, [b"127.0.0.1", proxy.server_address[1], b"id"]]]
            case [b"CLIENT", b"LIST"]:
                return re.sub(rb" (cmd|sub|psub|ssub)=\S*", b"", reply)
        return reply

    def messages(channel):
        reader = hiredis.Reader()
        while data := channel.recv(1 << 16):
            reader.feed(data)
            while (message := reader.gets()) is not False:
                yield message

    def relay(client, *_):
        with socket.create_connection(("127.0.0.1", server.port)) as upstream:
            replies = messages(upstream)
            for command in messages(client):
                upstream.sendall(encoded(command))
                client.sendall(encoded(changed(command, next(replies))))

    with socketserver.ThreadingTCPServer(("127.0.0.1", free_port()), relay) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield f"redis://127.0.0.1:{proxy.server_address[1]}"
        finally:
            proxy.shutdown()


def test_on_dragonfly_an_untagged_queue_is_read_and_its_sleeping_worker_is_woken(redis_server, unjam):
    with Scene("bullmq/marker-missing", redis_server.url) as scene, as_dragonfly(redis_server) as url:
        Play(scene, url, unjam).scan_and_repair()


@pytest.mark.soak
def test_on_dragonfly_bulls_workers_are_seen(redis_server):
    with Scene("bull/blocking-connection-lost", redis_server.url, "bull4") as scene, as_dragonfly(redis_server) as url:
        kinds = [finding.kind for finding in scan(url, grace=scene.threshold).findings if finding.needs_attention]
    assert set(kinds) == {wanted["kind"] for wanted in scene.ready["expect"]}
