"""WatchChanges, through the library, both clients, HTTP, grpcurl and the command line."""

import asyncio
import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice, takewhile

import grpc
import pytest

from authz import (
    Authority,
    ChangeKind,
    InvalidArgument,
    Unauthenticated,
    Unavailable,
)
from authz.client import AsyncClient, Client
from authz.rules.tenants.tokens import digest_of
from authz.store import history
from authz.transport.headers import KEY
from authz.transport.protobuf import WATCH_PATH
from authz.v1 import admin_pb2
from authz.values.watching import WatchChangesRequest
from tests.following.histories import documents, install, revoke
from tests.promises.faults.relay import Relay
from tests.support.embedded import Embedded
from tests.support.programs import eventually, free_port, program
from tests.support.proxies import http_client
from tests.support.servers import AUTHZ, Server

LARGE = "x" * 200_000
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


def news(updates):
    return next(each for each in updates if each.snapshot or each.changes)


def position(update):
    return {"after_revision": update.revision, "after_stamp": update.stamp}


def as_stored(entries):
    return {(*each.key, each.document) for each in entries}


@pytest.fixture
def served(db):
    with Embedded(db, http=True) as served:
        yield served


@pytest.fixture(params=["library", "client"])
def door(request, db):
    if request.param == "library":
        with Authority(db) as authority:
            yield authority
    else:
        with Client(request.getfixturevalue("served").address) as client:
            yield client


@pytest.mark.stores
def test_a_watch_gives_a_snapshot_then_changes_then_heartbeats(door):
    install(door)
    install(door, "gone")
    door.unregister(broker_id="gone")
    updates = door.watch_changes(heartbeat_ms=100)
    first = next(updates)
    assert (first.snapshot, first.revision, first.changes) == (True, 5, ())
    assert {each.key for each in first.entries} == {
        ("manifest", "b", ""),
        ("grant", "b", "default"),
    }
    door.register(broker_id="b", manifest={"capabilities": ["network", "scheduler"]}, actor="ann")
    second = news(updates)
    assert [(each.kind, each.actor) for each in second.changes] == [
        (ChangeKind.BROKER_REGISTERED, "ann")
    ]
    (manifest,) = (each for each in second.entries if each.kind == "manifest")
    assert json.loads(manifest.document)["requested"] == ["network", "scheduler"]
    beat = next(updates)
    assert (position(beat), beat.snapshot, beat.entries) == (position(second), False, ())

    door.unregister(broker_id="b")
    resumed = next(door.watch_changes(**position(first)))
    assert [each.revision for each in resumed.changes] == [6, 7]
    assert (resumed.snapshot, {each.document for each in resumed.entries}) == (False, {""})
    door.close()
    assert [each for each in updates if each.revision > 7] == []  # Closing ends the iteration.


@pytest.mark.parametrize(
    "wrong",
    [{"after_stamp": None}, {"after_stamp": "0" * 16}, {"after_stamp": "?"}, {"after_revision": 9}],
)
def test_an_unknown_position_gets_a_snapshot(authority, wrong):
    install(authority)
    known = position(next(authority.watch_changes()))
    assert not next(authority.watch_changes(**known)).snapshot
    assert len(next(authority.watch_changes(**known | wrong)).entries) == 2


def test_a_position_far_behind_gets_a_snapshot(authority, monkeypatch):
    monkeypatch.setattr("authz.authority.feed._MOST_REVISIONS_BEHIND", 2)
    known = position(next(authority.watch_changes()))
    install(authority)
    assert not next(authority.watch_changes(**known)).snapshot
    revoke(authority)
    assert next(authority.watch_changes(**known)).snapshot


def test_nothing_about_a_token_is_sent(authority):
    start = next(authority.watch_changes())
    issued = authority.issue_token(tenant="acme", scopes=["search:web"])
    install(authority)
    sent = [next(authority.watch_changes(**each)) for each in ({}, position(start))]
    assert [each.revision for each in sent] == [3, 3]
    for secret in (issued.token_id, digest_of(issued.token), "acme", "search:web"):
        assert secret not in repr(sent)


@pytest.mark.stores
@pytest.mark.parametrize("snapshot", [True, False])
def test_pages_add_up_to_one_moment_though_the_policy_changes_between_them(
    authority, monkeypatch, snapshot
):
    monkeypatch.setattr("authz.store.history._ROWS_A_PAGE", 3)
    for name in ("_ENTRIES", "_CHANGES"):
        sql = getattr(history, name).replace("limit 256", "limit 3")
        monkeypatch.setattr(history, name, sql)
    start = {} if snapshot else position(next(authority.watch_changes()))
    for number in range(8):
        install(authority, f"b{number}")
    messages = []
    with closing(authority._core.feed.watch(WatchChangesRequest(**start))) as stream:
        while not (messages and messages[-1].complete):
            messages.append(next(stream))
            if len(messages) == 2:
                authority.unregister(broker_id="b0")  # already sent
                revoke(authority, "b1")
                revoke(authority, "b7")  # not sent yet
    latest = {entry.key: entry for each in messages for entry in each.entries}
    assert as_stored(e for e in latest.values() if e.document) == documents(authority._core._store)
    assert messages[-1].revision == 19
    revisions = [change.revision for each in messages for change in each.changes]
    assert revisions == ([] if snapshot else list(range(1, 20)))


@pytest.mark.stores
def test_a_snapshot_can_be_larger_than_a_message(served):
    for number in range(25):
        install(served.authority, f"b{number}", notes=LARGE)
    with grpc.insecure_channel(served.address) as channel:  # It accepts 4 MiB at a time.
        sizes = []
        for payload in channel.unary_stream(WATCH_PATH)(b""):
            sizes.append(len(payload))
            if admin_pb2.WatchChangesResponse.FromString(payload).complete:
                break
    assert sum(sizes) > 4 * 2**20 > 10 * max(sizes)
    with Client(served.address) as client:
        whole = next(client.watch_changes())
    assert as_stored(whole.entries) == documents(served.authority._core._store)


def test_nothing_queues_for_a_watcher_that_does_not_read(served):
    with grpc.insecure_channel(served.address, SMALL_WINDOW) as channel:
        stream = channel.unary_stream(WATCH_PATH)(b"")
        next(stream)
        with Client(served.address) as client:
            quick = client.watch_changes()
            for version in range(1, 31):
                install(client, notes=LARGE, version=version)
                assert news(quick)
                assert client.check(broker_id="b", capability="network")
        manifests = 0
        for message in map(admin_pb2.WatchChangesResponse.FromString, stream):
            manifests += sum(each.kind == "manifest" for each in message.entries)
            if message.revision == 31:
                break
    assert manifests <= 4  # The versions in between were never read for it.


def test_watchers_that_stay_stalled_are_cut_off(served, monkeypatch):
    for module in ("rpc.watch", "rest.endpoints"):
        monkeypatch.setattr(f"authz_server.{module}.STALLED_WATCH_SECONDS", 0.2)
    for number in range(40):  # This is more than the kernel buffers.
        install(served.authority, f"b{number}", notes=LARGE)
    feed = served.authority._core.feed
    with (
        grpc.insecure_channel(served.address, SMALL_WINDOW) as channel,
        http_client(served.url) as http,
        http.stream("GET", "/v1/changes/watch"),
    ):
        stream = channel.unary_stream(WATCH_PATH)(b"")
        next(stream)
        eventually(lambda: served.grpc_server.cancel_stalled_watches() or not feed._watchers)


def test_an_update_that_waited_in_a_buffer_says_how_old_it_is(served, monkeypatch):
    with Client(served.address) as client:
        updates = client.watch_changes(heartbeat_ms=60_000)
        next(updates)
        served.authority.issue_token(tenant="acme")
        monkeypatch.setattr("authz.api.watching.monotonic", lambda: time.monotonic() + 500)
        assert next(updates).age_seconds >= 500
        assert next(updates).age_seconds < 500  # It comes from a new stream.
        # A clock that falls behind the server's must not make an update look new.
        monkeypatch.undo()
        served.authority.issue_token(tenant="acme")
        update = next(updates)
        assert (update.revision, update.age_seconds >= 0) == (2, True)


def test_no_heartbeat_comes_from_a_server_that_has_lost_its_store(postgres):
    direct = postgres.new_database()
    with (
        Relay(postgres.port) as relay,
        Authority(direct.replace(f":{postgres.port}/", f":{relay.port}/")) as cut_off,
        Authority(direct) as other,
    ):
        impatient = cut_off.watch_changes(heartbeat_ms=100, timeout=2)
        patient = cut_off.watch_changes(heartbeat_ms=100)
        assert next(impatient).snapshot
        assert next(patient).snapshot
        with relay.cutting(lambda _: True):
            install(other)
            with pytest.raises(Unavailable):
                list(islice(impatient, 50))
            coming = ThreadPoolExecutor(1).submit(news, patient)
        assert [each.revision for each in coming.result(20).changes] == [1, 2]


def test_a_departed_watcher_frees_its_thread(served):
    with Client(served.address) as client, http_client(served.url) as http:
        with closing(client.watch_changes()) as updates, http.stream("GET", "/v1/changes/watch"):
            next(updates)
            assert served.authority._core.feed._watchers == 2
        eventually(lambda: served.authority._core.feed._poller is None)


def test_both_clients_resume_across_a_restart_and_a_frozen_server(tmp_path):
    async def scenario(server, client):
        async with AsyncClient(server.address) as waiting:
            blocking, awaited = (each.watch_changes(heartbeat_ms=100) for each in (client, waiting))

            async def next_news():
                async for update in awaited:
                    if update.snapshot or update.changes:
                        return update
                return None

            async def both():
                found = await asyncio.gather(asyncio.to_thread(news, blocking), next_news())
                return [(each.snapshot, [c.revision for c in each.changes]) for each in found]

            assert await both() == [(True, [])] * 2
            server.stop(signal.SIGKILL)
            coming = asyncio.ensure_future(both())
            with Authority(server.flags["db"]) as offline:
                install(offline)
            await asyncio.to_thread(server.start)
            assert await coming == [(False, [1, 2])] * 2

            impatient = [e.watch_changes(heartbeat_ms=100, timeout=2) for e in (client, waiting)]
            assert next(impatient[0]).snapshot
            assert (await anext(impatient[1])).snapshot
            server.process.send_signal(signal.SIGSTOP)
            try:
                with pytest.raises(Unavailable, match="no answer"):
                    list(impatient[0])
                with pytest.raises(Unavailable, match="no answer"):
                    [each async for each in impatient[1]]
            finally:
                server.process.send_signal(signal.SIGCONT)
            revoke(client)
            assert await both() == [(False, [3])] * 2
            ending = asyncio.ensure_future(next_news())
            await asyncio.sleep(0.05)
        assert await ending is None

    with Server(tmp_path) as server, Client(server.address) as client:
        asyncio.run(scenario(server, client))


def test_a_watch_that_cannot_work_raises():
    with Client(f"127.0.0.1:{free_port()}", timeout=0.2) as client:
        with pytest.raises(Unavailable, match="no answer"):
            next(client.watch_changes())
        with pytest.raises(InvalidArgument, match="after_revision"):
            client.watch_changes(after_revision=-1)


def test_revoking_a_key_ends_its_watches(db, keys):
    with (
        Embedded(db, keys=keys, http=True) as served,
        Client(served.address, key="key-viewer") as client,
        http_client(served.url) as http,
        http.stream("GET", "/v1/changes/watch", headers={KEY: "key-viewer"}) as response,
    ):
        updates = client.watch_changes()
        next(updates)
        keys.write_text(json.dumps({"keys": {"other": {"name": "other", "role": "admin"}}}))
        served.dispatcher.callers.file.reload()
        install(served.authority, "secret")
        with pytest.raises(Unauthenticated):
            news(updates)
        text = response.read().decode()
    assert "secret" not in text
    assert json.loads(text.splitlines()[-1])["error"]["code"] == "UNAUTHENTICATED"


def test_http_streams_a_line_for_each_message(served):
    with http_client(served.url) as http:
        with http.stream("GET", "/v1/changes/watch") as response:
            assert response.headers["content-type"] == "application/x-ndjson"
            first = json.loads(next(response.iter_lines()))
        assert (first["snapshot"], first["complete"]) == (True, True)
        install(served.authority)
        query = {"after_revision": 0, "after_stamp": first["stamp"], "heartbeat_ms": 100}
        with http.stream("GET", "/v1/changes/watch", params=query) as response:
            lines = map(json.loads, response.iter_lines())
            assert [each["revision"] for each in next(lines)["changes"]] == [1, 2]
            revoke(served.authority)
            assert next(each for each in lines if "entries" in each)["revision"] == 3
        for query in ("after_revision=soon", "heartbeat_ms=60001", "after=1"):
            assert http.get(f"/v1/changes/watch?{query}").status_code == 400
        assert http.head("/v1/changes/watch").status_code == 200


def test_grpcurl(served):
    install(served.authority)
    command = [program("grpcurl"), "-plaintext", served.address, WATCH_PATH[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        first = json.loads("".join(takewhile("}\n".__ne__, process.stdout)) + "}")
        process.terminate()
    assert (first["snapshot"], first["revision"], len(first["entries"])) == (True, "2", 2)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_changes_follow_prints_the_past_and_then_each_change(served, flags):
    install(served.authority)
    command = [AUTHZ, "changes", "--follow", "--after=1", f"--server={served.address}", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [process.stdout.readline()]
            revoke(served.authority)
            served.authority.issue_token(tenant="acme")
            lines += [process.stdout.readline(), process.stdout.readline()]
        finally:
            process.terminate()
    if flags:
        assert [json.loads(line)["revision"] for line in lines] == [2, 3, 4]
    else:
        assert [line.split()[0] for line in lines] == ["2", "3", "4"]
        assert lines[1].endswith("consent refused b in default: network\n")


def test_changes_follow_says_when_its_server_is_lost_and_when_it_is_back(tmp_path):
    with Server(tmp_path) as server:
        with Client(server.address) as client:
            client.register(broker_id="b", manifest={})
        command = [AUTHZ, "changes", "--follow", f"--server={server.address}"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                assert "broker registered" in process.stdout.readline()
                server.stop()
                assert process.stdout.readline().startswith("Cannot watch")
                server.start()
                assert process.stdout.readline() == "Watching again.\n"
            finally:
                process.terminate()
