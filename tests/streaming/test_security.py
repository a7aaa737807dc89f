"""TLS, SASL and ACLs, against a broker that enforces them."""

import json
import os
import ssl
import subprocess
import time
from dataclasses import replace

import pytest
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from stream_monitor.kafka import topics
from stream_monitor.kafka.connection import (
    BrokerError,
    Connection,
    OAuthCredentials,
    SaslCredentials,
    TlsSettings,
)
from stream_monitor.kafka.oauth import TokenError
from tests.kafka.cluster import FAST_START_JAVA_OPTIONS, KafkaCluster
from tests.kafka.processes import WorkerProcess, run_stream_monitor, serve_in_thread, wait_until
from tests.kafka.token_endpoint import CLIENT_ID, CLIENT_SECRET, ISSUER, TokenEndpoint
from tests.requirements import require_program

PASSWORD = "correct-horse-battery"
JAAS_TEMPLATE = "org.apache.kafka.common.security.{}LoginModule required{};"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pem_directory(tmp_path_factory):
    """A private authority made with plain `openssl` commands, so it has no key usage extension."""
    directory = tmp_path_factory.mktemp("certificates")

    def run_openssl(arguments):
        command = [require_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    request = "req -x509 -newkey rsa:2048 -nodes"
    run_openssl(f"{request} -subj /CN=authority -keyout ca.key -out ca")
    for name in ("broker", "monitor"):
        run_openssl(
            f"{request} -subj /CN={name} -keyout {name}.key -out {name}.crt -CA ca -CAkey ca.key "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        )
        key, certificate = ((directory / f"{name}.{kind}").read_bytes() for kind in ("key", "crt"))
        (directory / f"{name}.both").write_bytes(key + certificate)
    (directory / "password").write_text(PASSWORD + "\n")
    return directory


@pytest.fixture(scope="module")
def token_endpoint(pem_directory):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem_directory / "broker.both")
    with serve_in_thread(TokenEndpoint(context)) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def secured_kafka(tmp_path_factory, pem_directory, token_endpoint):
    """The user `monitor` has no ACLs until a test grants them. The tests use plaintext."""
    key_set_file = pem_directory / "keys.json"
    key_set_file.write_text(token_endpoint.encode_key_set())
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem_directory / "broker.both",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem_directory / "ca",
        "ssl.principal.mapping.rules": "RULE:.*CN=([a-z]+).*/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": JAAS_TEMPLATE.format(
            "plain.Plain", f' user_monitor="{PASSWORD}"'
        ),
        "listener.name.login.scram-sha-256.sasl.jaas.config": JAAS_TEMPLATE.format(
            "scram.Scram", ""
        ),
        "listener.name.login.scram-sha-512.sasl.jaas.config": JAAS_TEMPLATE.format(
            "scram.Scram", ""
        ),
        "listener.name.token.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.token.oauthbearer.sasl.jaas.config": JAAS_TEMPLATE.format(
            "oauthbearer.OAuthBearer", ""
        ),
        "listener.name.token.oauthbearer.sasl.server.callback.handler.class": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler"
        ),
        # The broker closes a connection when its token expires.
        "listener.name.token.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "sasl.oauthbearer.jwks.endpoint.url": key_set_file.as_uri(),
        "sasl.oauthbearer.expected.issuer": ISSUER,
        "sasl.oauthbearer.expected.audience": "kafka",
    }
    listeners = {"MUTUAL": "SSL", "LOGIN": "SASL_SSL", "TOKEN": "SASL_SSL"}
    allowed_urls = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={key_set_file.as_uri()}"
    with KafkaCluster(
        tmp_path_factory.mktemp("secured_kafka"),
        settings=settings,
        listeners=listeners,
        java_options=(*FAST_START_JAVA_OPTIONS, allowed_urls),
    ) as kafka:
        with kafka.create_admin_client() as admin:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                credential = UserScramCredentialUpsertion("monitor", mechanism, PASSWORD)
                admin.alter_user_scram_credentials([credential])
        yield kafka


def get_documented_acls(names):
    """Return the ACLs that docs/operations.md lists."""
    return [
        (ResourceType.TOPIC, f"{names.prefix}.readings.", "READ WRITE"),
        (ResourceType.TOPIC, f"{names.prefix}.state.", "READ WRITE DESCRIBE_CONFIGS"),
        (ResourceType.TOPIC, f"{names.prefix}.history.", "READ WRITE DESCRIBE_CONFIGS"),
        (ResourceType.TOPIC, f"{names.prefix}.aircraft.", "READ WRITE DESCRIBE_CONFIGS"),
        *((ResourceType.TOPIC, topic, "WRITE") for topic in names.outputs),
        (ResourceType.GROUP, names.group, "READ"),
        (ResourceType.TRANSACTIONAL_ID, f"{names.group}.", "WRITE"),
    ]


def grant_acls(kafka, acls):
    bindings = [
        ACL(
            "User:monitor",
            "*",
            ACLOperation[operation],
            ACLPermissionType.ALLOW,
            ResourcePattern(kind, name, ACLResourcePatternType.PREFIXED),
        )
        for kind, name, operations in acls
        for operation in operations.split()
    ]
    with kafka.create_admin_client() as admin:
        assert not admin.create_acls(bindings)["failed"]


def build_login_options(kafka, pem_directory, names, mechanism):
    """Return the command-line options and the environment for `mechanism`."""
    options = [
        "--prefix",
        names.prefix,
        "--engine-type",
        "cmapss",
        "--tls-ca",
        pem_directory / "ca",
    ]
    if mechanism == "mutual":
        options += [
            "--tls-cert",
            pem_directory / "monitor.crt",
            "--tls-key",
            pem_directory / "monitor.key",
        ]
        return [*options, "--broker", kafka.get_listener_address("MUTUAL")], None
    options += ["--broker", kafka.get_listener_address("LOGIN"), "--sasl-mechanism", mechanism]
    return options, os.environ | {
        "STREAM_MONITOR_SASL_USERNAME": "monitor",
        "STREAM_MONITOR_SASL_PASSWORD_FILE": str(pem_directory / "password"),
    }


@pytest.mark.parametrize("mechanism", ["mutual", "PLAIN", "SCRAM-SHA-512"])
def test_the_documented_acls_suffice_with_existing_topics(
    secured_kafka, pem_directory, names, make_readings, tmp_path, mechanism
):
    topics.ensure_topics(Connection(secured_kafka.address, names), ["cmapss"], partitions=2)
    grant_acls(secured_kafka, get_documented_acls(names))
    options, env = build_login_options(secured_kafka, pem_directory, names, mechanism)
    file = tmp_path / "readings.jsonl"
    file.write_text("\n".join(map(json.dumps, make_readings("A", 20))))
    worker = WorkerProcess(options, tmp_path, env=env).start()
    try:
        ingested = run_stream_monitor("ingest", file, *options, env=env)
        assert ingested.returncode == 0, ingested.stderr
        worker.wait_until_ready()
        assert len(secured_kafka.read_messages(names.assessments, 20)) == 20
        output = worker.fetch_page("/metrics")[1] + ingested.stdout + ingested.stderr
        assert worker.stop() == 0
    finally:
        worker.kill()
    assert PASSWORD not in output + worker.log


def test_check_names_each_missing_acl(secured_kafka, pem_directory, names):
    topics.ensure_topics(Connection(secured_kafka.address, names), ["cmapss"], partitions=1)
    grant_acls(secured_kafka, [(ResourceType.TOPIC, f"{names.prefix}.", "READ")])
    options, env = build_login_options(secured_kafka, pem_directory, names, "SCRAM-SHA-256")
    result = run_stream_monitor("check", *options, env=env)
    assert result.returncode == 1
    assert f"lacks WRITE on {names.assessments}" in result.stdout
    assert "Grant DescribeConfigs" in result.stdout
    assert f"may not use the transactional id {names.group}.cmapss.0" in result.stdout
    assert f"may not join the group {names.group}" in result.stdout


def test_a_missing_topic_that_the_user_may_not_create_is_described(
    secured_kafka, pem_directory, names
):
    grant_acls(secured_kafka, get_documented_acls(names))
    options, env = build_login_options(secured_kafka, pem_directory, names, "PLAIN")
    result = run_stream_monitor("run", *options, env=env)
    assert result.returncode == 1
    assert f"{names.get_readings_topic('cmapss')} does not exist" in result.stderr
    assert "Have it created with 6 partitions" in result.stderr


@pytest.mark.parametrize(
    ("listener", "trusts_ca", "password", "remedy"),
    [
        ("LOGIN", True, "wrong-password", "STREAM_MONITOR_SASL_PASSWORD"),
        ("LOGIN", False, PASSWORD, "--tls-ca"),
        ("MUTUAL", True, None, "--tls-cert"),
    ],
)
def test_a_refused_connection_names_its_remedy_and_no_secret(
    secured_kafka, pem_directory, monkeypatch, listener, trusts_ca, password, remedy
):
    monkeypatch.setattr("stream_monitor.kafka.admin.CONNECT_TIMEOUT_SECONDS", 4)
    connection = Connection(
        secured_kafka.get_listener_address(listener),
        tls=TlsSettings(pem_directory / "ca" if trusts_ca else None),
        sasl=password and SaslCredentials("SCRAM-SHA-512", "monitor", password),
    )
    with pytest.raises(BrokerError, match=remedy) as error:
        topics.ensure_readings_topic(connection, "cmapss")
    assert str(password) not in f"{error.value} {connection.sasl or ''}"


def test_a_certificate_for_another_host_name_is_refused(secured_kafka, pem_directory, monkeypatch):
    monkeypatch.setattr("stream_monitor.kafka.admin.CONNECT_TIMEOUT_SECONDS", 1)
    address = secured_kafka.get_listener_address("MUTUAL").replace("127.0.0.1", "localhost")
    tls = TlsSettings(pem_directory / "ca", pem_directory / "monitor.both")
    with pytest.raises(BrokerError, match=r"Hostname mismatch.*--broker has a host name in it"):
        topics.ensure_readings_topic(Connection(address, tls=tls), "cmapss")


@pytest.fixture
def create_oauth_connection(secured_kafka, pem_directory, token_endpoint):
    credentials = OAuthCredentials(token_endpoint.url, CLIENT_ID, CLIENT_SECRET, "kafka")
    return lambda **changes: Connection(
        secured_kafka.get_listener_address("TOKEN"),
        tls=TlsSettings(pem_directory / "ca"),
        sasl=replace(credentials, **changes),
    )


def test_every_command_logs_in_with_a_token_and_a_worker_continues_after_its_expiry(
    secured_kafka, pem_directory, token_endpoint, names, make_readings, tmp_path, monkeypatch
):
    monkeypatch.setattr(token_endpoint, "lifetime", 4)
    topics.ensure_topics(Connection(secured_kafka.address, names), ["cmapss"], partitions=1)
    grant_acls(secured_kafka, get_documented_acls(names))
    grant_acls(secured_kafka, [(ResourceType.TOPIC, f"{names.prefix}.", "READ")])  # for `serve`
    options = ["--prefix", names.prefix, "--engine-type", "cmapss", "--oauth-scope", "kafka"]
    options += ["--broker", secured_kafka.get_listener_address("TOKEN")]
    options += ["--sasl-mechanism", "OAUTHBEARER", "--tls-ca", pem_directory / "ca"]
    options += ["--oauth-token-url", token_endpoint.url, "--oauth-client-id", CLIENT_ID]
    options += ["--oauth-extension", "logicalCluster=one"]
    env = os.environ | {"STREAM_MONITOR_OAUTH_CLIENT_SECRET": CLIENT_SECRET}
    readings, file = make_readings("A", 21), tmp_path / "readings.jsonl"
    file.write_text("\n".join(map(json.dumps, readings[:20])))
    worker = WorkerProcess(options, tmp_path, env=env).start()
    server = WorkerProcess(options, tmp_path, env=env)
    server.command[1] = "serve"
    server.start()
    try:
        worker.wait_until_ready()
        output = ""
        for command in (["check"], ["ingest", file], ["event", "wash", "A"]):
            result = run_stream_monitor(*command, *options, env=env)
            assert result.returncode == 0, result.stdout + result.stderr
            output += result.stdout + result.stderr
        secured_kafka.read_messages(names.events, 1)
        wait_until(
            lambda: '"A"' in server.fetch_page("/api/v1/engines")[1], "the page to read Kafka"
        )

        monkeypatch.setattr(token_endpoint, "is_available", False)
        wait_until(lambda: "HTTP status 503" in worker.log, "the worker's token to expire")
        secured_kafka.send_messages(names.get_readings_topic("cmapss"), readings[20:])
        monkeypatch.setattr(token_endpoint, "is_available", True)
        assert len(secured_kafka.read_messages(names.assessments, 21)) == 21
        assert worker.is_alive
    finally:
        worker.kill()
        server.kill()
    output += worker.log + server.log
    assert CLIENT_SECRET not in output
    assert "eyJ" not in output  # the start of every token


def test_a_token_is_reused_then_refreshed_and_kept_while_the_endpoint_is_down(
    create_oauth_connection, token_endpoint, monkeypatch
):
    provider = create_oauth_connection().token_provider
    start_time, request_count = time.time(), len(token_endpoint.requested_paths)

    def get_token_after(seconds):
        monkeypatch.setattr(time, "time", lambda: start_time + seconds)
        return provider.token()

    first_token = get_token_after(0)
    assert get_token_after(470) == first_token
    assert len(token_endpoint.requested_paths) == request_count + 1
    second_token = get_token_after(500)
    assert second_token != first_token
    monkeypatch.setattr(token_endpoint, "is_available", False)
    assert get_token_after(1090) == second_token
    with pytest.raises(TokenError, match="HTTP status 503"):
        get_token_after(1100)


def test_a_refused_secret_or_token_names_its_remedy_and_no_secret(
    create_oauth_connection, monkeypatch
):
    monkeypatch.setattr("stream_monitor.kafka.admin.CONNECT_TIMEOUT_SECONDS", 2)
    with pytest.raises(TokenError, match=r"401, invalid_client.*OAUTH_CLIENT_SECRET") as error:
        topics.ensure_readings_topic(create_oauth_connection(client_secret="hunter2"), "cmapss")
    assert "hunter2" not in str(error.value)
    with pytest.raises(BrokerError, match="accepts the token's issuer, audience") as error:
        topics.ensure_readings_topic(create_oauth_connection(scope="another-service"), "cmapss")
    assert "eyJ" not in str(error.value)


def test_the_secret_does_not_follow_a_redirect(create_oauth_connection, token_endpoint):
    connection = create_oauth_connection(token_url=token_endpoint.url.replace("token", "moved"))
    with pytest.raises(TokenError, match="HTTP status 302"):
        connection.token_provider.token()
    assert token_endpoint.requested_paths[-1] == "/moved"
