import base64
import errno
import gzip
import hashlib
import logging
import os
import random
import resource
import shutil
import socket
import ssl
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from loopback import PROXY_VARIABLES, Answer, Loopback, file, redirect
from potflow.errors import PotflowError
from potflow.io import download as module
from potflow.io.download import download

DATA = random.Random(0).randbytes(400_000)
OTHER = random.Random(1).randbytes(400_000)
SHA = hashlib.sha256(DATA).hexdigest()
OTHER_SHA = hashlib.sha256(OTHER).hexdigest()
PAGE = b"<!DOCTYPE html>\n<html><body>Please sign in</body></html>"
CUT = 100_000
REST = f"bytes={CUT}-"

with_and_without_checksum = pytest.mark.parametrize("sha", [SHA, None], ids=["sha256", "no sha256"])


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=time.monotonic)
    monkeypatch.setattr(module, "time", clock)
    return waits


@pytest.fixture
def server():
    with Loopback() as server:
        yield server


@pytest.fixture
def target(tmp_path):
    return tmp_path / "raw" / "data[1].bin"


@pytest.fixture
def refusing():
    """A host and port that are ours, where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def succeeds(urls, target, sha, content=DATA, **options):
    assert download(urls, target, sha, **options) == hashlib.sha256(content).hexdigest()
    assert target.read_bytes() == content
    assert list(target.parent.iterdir()) == [target]


def fails(urls, target, sha, **options):
    with pytest.raises(PotflowError) as caught:
        download(urls, target, sha, **options)
    assert not list(target.parent.glob("[!.]*"))
    return str(caught.value)


def partials(target):
    return list(target.parent.glob(".*.unfinished"))


def leave_partial(server, target, sha, content=DATA):
    url = server.serve("/a", file(content, cut=CUT), Answer(status=404))
    fails([url], target, sha)
    assert [partial.read_bytes() for partial in partials(target)] == [content[:CUT]]
    server.requests.clear()


def test_first_mirror_that_works_is_the_only_one_asked(server, target, capsys):
    succeeds([server.serve("/a", DATA), server.serve("/b", DATA)], target, SHA.upper())
    assert server.paths == ["/a"]
    assert capsys.readouterr() == ("", "")


def test_each_round_tries_every_mirror_still_worth_trying(server, target, waits):
    busy = Answer(status=503)
    urls = [server.serve("/a", busy), server.address + "/gone", server.serve("/c", busy, DATA)]
    succeeds(urls, target, SHA)
    assert server.paths == ["/a", "/gone", "/c", "/a", "/c"]
    assert waits == [1]


def test_waits_double_until_the_attempts_are_spent(server, target, waits):
    fails([server.serve("/a", Answer(status=500))], target, SHA, backoff=0.5)
    assert len(server.requests) == 4
    assert waits == [0.5, 1, 2]


@pytest.mark.parametrize(("asked", "wait"), [("7", 7), ("86400", 120), ("soon", 1), ("-3", 1)])
def test_numeric_retry_after_is_honoured_up_to_a_cap(server, target, waits, asked, wait):
    url = server.serve("/a", Answer(status=429, headers={"Retry-After": asked}), DATA)
    succeeds([url], target, SHA)
    assert waits == [wait]


PASSING = {
    **{str(status): Answer(PAGE, status) for status in (202, 408, 429, 500, 503)},
    "204": Answer(status=204),
    "empty": Answer(),
    "cut": Answer(DATA, cut=10),
    "cut chunks": Answer(
        b"ffff\r\n" + DATA[:5000], headers={"Transfer-Encoding": "chunked", "Content-Length": None}
    ),
    "no answer": Answer(DATA, delay=30),
    "silence": Answer(DATA, cut=5000, hang=True),
    "trickle": Answer(DATA, drip=0.02),
    "unasked part": Answer(DATA[1:], 206, {"Content-Range": "bytes 1-399999/400000"}),
}


@pytest.mark.parametrize("fault", PASSING)
def test_passing_fault_is_retried(server, target, fault):
    succeeds([server.serve("/a", PASSING[fault], DATA)], target, None, timeout=0.3)
    assert len(server.requests) == 2


def test_refused_connection_is_retried(refusing, target, waits):
    assert "Connection refused" in fails([f"http://{refusing}/a"], target, SHA)
    assert len(waits) == 3


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410, 416])
def test_other_client_error_drops_the_mirror(server, target, waits, status):
    assert f"HTTP {status}" in fails([server.serve("/a", Answer(status=status), DATA)], target, SHA)
    assert waits == []


@pytest.mark.parametrize(
    "page",
    [
        PAGE,
        b"\xef\xbb\xbf\n <HTML lang='en'>",
        b"<?xml version='1.0'?>\n<!-- portal -->\n<html>",
        gzip.compress(PAGE, mtime=0),
    ],
    ids=["doctype", "bom", "xhtml", "gzip"],
)
def test_web_page_is_recognised_by_its_content(server, target, page):
    answer = Answer(page, headers={"Content-Type": "application/octet-stream"})
    assert "web page" in fails([server.serve("/a", answer, DATA)], target, None)


def test_xml_data_is_not_taken_for_a_web_page_even_if_labelled_so(server, target):
    xml = b"<?xml version='1.0'?>\n<modeling></modeling>"
    url = server.serve("/a", Answer(xml, headers={"Content-Type": "text/html"}))
    succeeds([url], target, None, xml)


def test_wrong_checksum_drops_the_mirror_and_shows_both_checksums(server, target):
    message = fails([server.serve("/a", OTHER, DATA)], target, SHA)
    assert f"expected {SHA}, found {OTHER_SHA}" in message
    assert list(target.parent.iterdir()) == []


def test_wrong_checksum_is_retried_if_an_unannounced_cut_could_explain_it(server, target):
    url = server.serve("/a", Answer(DATA, headers={"Content-Length": None}, cut=CUT), DATA)
    succeeds([url], target, SHA)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_untrusted_certificate_drops_the_mirror_until_trusted(tmp_path, target, waits, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=loopback -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    with Loopback(tls) as server:
        url = server.serve("/a", DATA)
        assert "TLS certificate" in fails([url], target, SHA)
        assert waits == []
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert.pem"))
        succeeds([url], target, SHA)


@with_and_without_checksum
def test_rounds_that_make_progress_use_no_attempt(server, target, sha):
    succeeds([server.serve("/a", file(DATA, cut=CUT))], target, sha, attempts=1)
    assert server.sent("Range") == [None, REST, "bytes=200000-", "bytes=300000-"]


@with_and_without_checksum
@pytest.mark.parametrize(
    "answer", [file(DATA, cut=2000), file(DATA, cut=CUT, ranges=False)], ids=["crumbs", "restarts"]
)
def test_mirror_that_makes_no_real_progress_is_given_up(server, target, sha, answer):
    assert "cut short" in fails([server.serve("/a", answer)], target, sha)
    assert len(server.requests) <= 5


def test_even_progress_cannot_buy_rounds_for_ever(server, target, monkeypatch):
    monkeypatch.setattr(module, "FREE_ROUNDS", 2)
    fails([server.serve("/a", file(DATA, cut=CUT))], target, SHA, attempts=1)
    assert len(server.requests) == 3


@with_and_without_checksum
def test_mirror_that_restarts_does_not_undo_the_progress_of_another(server, target, sha):
    steady = server.serve("/a", file(DATA, cut=CUT))
    restarting = server.serve("/b", file(DATA, cut=5000, ranges=False))
    succeeds([steady, restarting], target, sha)


@with_and_without_checksum
def test_next_call_resumes_a_failed_one(server, target, sha):
    leave_partial(server, target, sha)
    succeeds([server.serve("/a", DATA)], target, sha)
    assert server.sent("Range") == [REST]


def test_next_call_resumes_a_killed_process(server, target):
    url = server.serve("/a", file(DATA, cut=CUT, hang=True), DATA)
    code = (
        "import pathlib, sys; from potflow.io.download import download; "
        "download([sys.argv[1]], pathlib.Path(sys.argv[2]))"
    )
    deadline = time.monotonic() + 30
    with subprocess.Popen([sys.executable, "-c", code, url, target]) as process:
        try:
            while [partial.stat().st_size for partial in partials(target)] != [CUT]:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.01)
        finally:
            process.kill()
    assert not target.exists()
    succeeds([url], target, None)
    assert server.sent("Range") == [None, REST]


@with_and_without_checksum
def test_server_that_ignores_range_replaces_the_partial(server, target, sha):
    leave_partial(server, target, sha)
    succeeds([server.serve("/a", file(DATA, ranges=False))], target, sha)
    assert len(server.requests) == 1


MISFITS = {
    "wrong start": (DATA[50:], 206, "bytes 50-399999/400000"),
    "wrong length": (DATA, 206, "bytes 100000-399999/400000"),
    "no Content-Range": (DATA[CUT:], 206, None),
    "416": (b"", 416, "bytes */400000"),
    "416 from a shorter file": (b"", 416, "bytes */100000"),
}


@with_and_without_checksum
@pytest.mark.parametrize("misfit", MISFITS)
def test_range_that_does_not_fit_leads_to_a_fresh_transfer(server, target, sha, misfit):
    leave_partial(server, target, sha)
    body, status, stated = MISFITS[misfit]
    answer = Answer(body, status, {"Content-Range": stated, "ETag": f'"{SHA[:16]}"'})
    succeeds([server.serve("/a", answer, DATA)], target, sha, attempts=1)
    assert server.sent("Range") == [REST, None]


def test_part_that_stops_before_the_end_is_not_taken_for_the_rest(server, target):
    leave_partial(server, target, None)
    headers = {"Content-Range": "bytes 100000-199999/400000", "ETag": f'"{SHA[:16]}"'}
    succeeds([server.serve("/a", Answer(DATA[CUT:200_000], 206, headers), DATA)], target, None)
    assert server.sent("Range") == [REST, "bytes=200000-"]


@pytest.mark.parametrize(("sha", "asked"), [(SHA, []), (None, ["bytes=400000-"])])
def test_whole_partial_is_not_fetched_again(server, target, sha, asked):
    leave_partial(server, target, sha)
    partials(target)[0].write_bytes(DATA)
    succeeds([server.serve("/a", DATA)], target, sha)
    assert server.sent("Range") == asked


@pytest.mark.parametrize("heeded", [True, False])
def test_file_that_changed_on_the_server_is_never_spliced(server, target, heeded):
    leave_partial(server, target, None)
    succeeds([server.serve("/a", file(OTHER, if_range=heeded))], target, None, OTHER)
    assert server.sent("If-Range")[0] == f'"{SHA[:16]}"'


@pytest.mark.parametrize("redirected", [False, True])
def test_without_a_checksum_another_url_is_never_spliced(server, target, redirected):
    same = {"ETag": '"1"'}
    urls = [
        server.serve("/a", file(DATA, headers=same, cut=CUT)),
        server.serve("/b", file(OTHER, headers=same)),
    ]
    if redirected:
        urls = [server.serve("/latest", *map(redirect, urls))]
    succeeds(urls, target, None, OTHER)


@pytest.mark.parametrize(
    ("headers", "resumed"),
    [
        ({"ETag": None}, False),
        ({"ETag": 'W/"1"'}, False),
        ({"ETag": None, "Last-Modified": "Fri, 01 Jan 2100 00:00:00 GMT"}, False),
        ({"ETag": None, "Last-Modified": "Sat, 01 Jan 2000 00:00:00 GMT"}, True),
    ],
)
def test_without_a_checksum_only_a_strong_validator_resumes(server, target, headers, resumed):
    url = server.serve("/a", file(DATA, headers=headers, cut=CUT), file(DATA, headers=headers))
    succeeds([url], target, None)
    assert server.sent("Range") == [None, REST if resumed else None]


def test_with_a_checksum_one_mirror_finishes_what_another_began(server, target):
    succeeds([server.serve("/a", file(DATA, cut=CUT)), server.serve("/b", DATA)], target, SHA)
    assert server.sent("Range") == [None, REST]


def test_bad_partial_is_not_blamed_on_the_mirror(server, target):
    leave_partial(server, target, SHA, OTHER)
    succeeds([server.serve("/a", DATA)], target, SHA, attempts=1)
    assert server.sent("Range") == [REST, None]


def test_wrong_checksum_is_reported_even_if_no_transfer_is_ever_uncut(server, target):
    message = fails([server.serve("/a", file(OTHER, cut=300_000))], target, SHA)
    assert f"expected {SHA}, found {OTHER_SHA}" in message


@with_and_without_checksum
@pytest.mark.parametrize(
    "answer", [Answer(PAGE, 202), Answer(PAGE), Answer()], ids=["202", "page", "empty"]
)
def test_answer_without_data_does_not_spoil_a_partial(server, target, sha, answer):
    leave_partial(server, target, sha)
    fails([server.serve("/a", answer)], target, sha)
    succeeds([server.serve("/a", DATA)], target, sha)
    assert server.sent("Range")[-1] == REST


def test_bytes_are_stored_as_served(server, target):
    packed = gzip.compress(DATA)
    url = server.serve("/a.gz", file(packed, headers={"Content-Encoding": "gzip"}, cut=300_000))
    succeeds([url], target, None, packed)
    assert server.sent("Accept-Encoding") == ["identity", "identity"]


def test_transfer_resumes_through_a_redirect_that_is_signed_anew(server, target):
    store = server.serve("/store", file(DATA, cut=300_000))
    url = server.serve("/a", redirect(f"{store}?sig=1"), redirect(f"{store}?sig=2"))
    succeeds([url], target, None)
    assert server.sent("Range")[-1] == "bytes=300000-"


def test_redirect_loop_drops_the_mirror(server, target, waits):
    assert "redirects" in fails([server.serve("/a", redirect("/a"))], target, SHA)
    assert waits == []


def test_proxy_variables_are_obeyed(server, target, monkeypatch):
    url = server.serve("/a", OTHER)
    with Loopback() as proxy:
        proxy.serve("/a", DATA)
        monkeypatch.setenv("http_proxy", proxy.address)
        succeeds([url], target, SHA)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        succeeds([url], target, OTHER_SHA, OTHER)
    assert [request.target for request in proxy.requests] == [url]


def test_https_goes_through_https_proxy(server, refusing, target, monkeypatch):
    monkeypatch.setenv("https_proxy", f"http://me:hunter2@{refusing}")
    message = fails([server.address.replace("http", "https")], target, SHA)
    assert "through the proxy" in message
    assert "hunter2" not in message


def test_no_proxy_holds_after_a_redirect(server, target, monkeypatch):
    with Loopback() as proxy:
        proxy.serve("/a", redirect(server.serve("/b", DATA)))
        monkeypatch.setenv("http_proxy", proxy.address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        succeeds([server.address.replace("127.0.0.1", "localhost") + "/a"], target, SHA)
    assert proxy.paths == ["/a"]


def test_failure_lists_each_mirror_with_its_last_cause_and_the_remedy(server, target):
    first = server.serve("/a", Answer(status=503), Answer(status=403))
    second = server.serve("/b", Answer())
    message = fails([first, second], target, SHA)
    assert f"{first}: HTTP 403 Forbidden\n  {second}: empty answer" in message
    assert "fetch the file by hand and give its path as `source`" in message


def test_passwords_and_queries_are_sent_but_never_shown(server, refusing, target, caplog):
    caplog.set_level(logging.DEBUG, "potflow")
    server.serve("/a", file(DATA, cut=CUT), Answer(status=403))
    host = server.address.removeprefix("http://")
    urls = [
        f"http://me:hunter2@{host}/a?token=hunter2",
        f"http://me:hunter2@{refusing}/a?token=hunter2",
        f"http://127.0.0.1:hunter2/@{host}/a",
        f"me:hunter2@{host}/a",
    ]
    message = fails(urls, target, None)
    left = b"".join(os.fsencode(path) + path.read_bytes() for path in target.parent.iterdir())
    assert f"{server.address}/a" in message
    assert f"{server.address}/a" in caplog.text
    assert b"hunter2" not in (message + caplog.text).encode() + left
    assert server.requests[0].target == "/a?token=hunter2"
    assert server.sent("Authorization")[0] == "Basic " + base64.b64encode(b"me:hunter2").decode()


def test_disk_error_is_not_blamed_on_the_mirror(server, target):
    urls = [server.serve("/a", DATA), server.serve("/b", DATA)]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (CUT, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            download(urls, target, SHA)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert server.paths == ["/a"]
    assert not target.exists()


def test_contents_reach_the_disk_before_the_name_does(server, target, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((os.fstat(fd).st_size, target.exists()))
    )
    succeeds([server.serve("/a", DATA)], target, SHA)
    assert synced == [(len(DATA), False)]


@with_and_without_checksum
def test_only_a_missing_checksum_warns_and_only_once(server, target, caplog, sha):
    succeeds([server.serve("/a", file(DATA, cut=CUT))], target, sha)
    warnings = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert [f"`sha256: {SHA}`" in warning for warning in warnings] == ([] if sha else [True])


def test_long_transfer_reports_its_progress(server, target, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "potflow")
    url = server.serve("/a", DATA)
    succeeds([url], target, SHA)
    assert len(caplog.records) == 1
    monkeypatch.setattr(module, "SECONDS_BETWEEN_NOTES", 0)
    succeeds([url], target, SHA)
    assert "0.4 of 0.4 MB" in caplog.text


def test_bad_arguments_are_refused_before_any_request(server, target):
    assert "no URL" in fails([], target, SHA)
    assert "64 hexadecimal" in fails([server.serve("/a", DATA)], target, SHA[:32])
    assert server.requests == []
