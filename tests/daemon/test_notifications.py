import hmac
import threading
from datetime import timedelta

import pytest

from monitor.contracts import Notifier
from monitor.pipeline import deliver
from monitor.reports import records
from tests.services import command
from tests.world import during, stream, swapped

FAULTY = stream(36, 200, fault=during(10, 30, "plan", swapped))
OPEN, ENDED = FAULTY[FAULTY["day"] < 16], FAULTY[FAULTY["day"] >= 16]


def notifying(project, receiver, **options):
    route = {"type": "webhook", "url": receiver.url, "min_severity": "critical"} | options
    return project.configure(top={"notify": [route]})


def events(receiver):
    return [body["event"] for body in receiver.bodies]


def test_a_long_fault_with_restarts_sends_one_message_and_one_on_recovery(stored, receiver):
    notifying(stored, receiver, secret="a shared secret")
    for _, week in FAULTY.groupby(FAULTY["day"] // 4):
        stored.log(week).run()
    assert events(receiver) == ["opened", "resolved"]
    opened, (headers, body) = receiver.bodies[0], receiver.requests[0]
    assert opened["title"] == '[critical] risk: "plan"'
    assert opened["text"].startswith('"plan": the codes "basic" and "pro" have been swapped')
    assert "since 2024-03-14" in opened["text"]
    assert opened["link"] == f"http://127.0.0.1:9464/incidents/{opened['incident']['id']}"
    signed = f"{headers['X-Monitor-Timestamp']}.".encode() + body
    assert (
        headers["X-Monitor-Signature"]
        == "sha256=" + hmac.new(b"a shared secret", signed, "sha256").hexdigest()
    )


def test_what_a_backlog_has_already_ended_is_not_sent(project, receiver):
    assert len(notifying(project, receiver).log(FAULTY).run().incidents("critical")) == 1
    assert events(receiver) == []


def test_a_receiver_that_was_down_gets_both_messages_in_order(project, receiver, caplog):
    receiver.answer = lambda body: (503, {})
    notifying(project, receiver).log(OPEN).run().log(ENDED).run()
    assert (
        'outbox_messages{monitor="risk",notifier="webhook"} 2.0'
        in command("metrics", cwd=project.folder).stdout
    )
    receiver.answer = lambda body: (200, {})
    project.run().run()
    assert events(receiver) == ["opened", "resolved"]
    assert "answered 503" in caplog.text
    assert receiver.url not in caplog.text


@pytest.mark.parametrize(("route", "sent"), [({"monitors": ["other"]}, 0), ({"min_severity": "info"}, 2)])
def test_routing_by_monitor_and_severity(project, receiver, route, sent):
    project.configure(
        checks=[
            "loss_attribution",
            {"type": "row_rules", "severity": "info", "rules": [{"feature": "age", "max": 70}]},
        ]
    )
    other = project.monitor | {"name": "other", "checks": []}
    notifying(project.configure(top={"monitors": [project.monitor, other]}), receiver, **route).log(
        FAULTY[FAULTY["day"] < 25]
    ).run()
    assert events(receiver) == ["opened"] * sent


def test_a_silence_holds_messages_back_and_accepting_ends_the_incident(project, receiver):
    [incident] = project.log(OPEN).run().incidents("critical")
    project.query(lambda connection, _: records.silence(connection, incident["id"], timedelta(hours=1)))
    notifying(project, receiver).run()
    assert events(receiver) == []
    for words in (["silence", incident["id"], "--for", "0s"], ["acknowledge", incident["id"]]):
        assert command(*words, cwd=project.folder).returncode == 0
    project.run()
    assert receiver.bodies[0]["incident"]["acknowledged"]
    assert command("accept", incident["id"], cwd=project.folder).returncode == 0
    project.run()
    assert [(body["event"], body["incident"]["resolution"]) for body in receiver.bodies] == [
        ("opened", None),
        ("resolved", "accepted"),
    ]


def test_a_notifier_that_hangs_delays_no_other(project, receiver, monkeypatch):
    class Hanging(Notifier, frozen=True):
        def send(self, message):
            released.wait()

    released = threading.Event()
    monkeypatch.setattr(deliver, "SEND_SECONDS", 0.5)
    project.configure(top={"notify": ["log", {"type": "webhook", "url": receiver.url}]}).log(OPEN)
    with project.daemon() as daemon:
        daemon.notifiers["log"] = Hanging()
        daemon.run_once()
    released.set()
    assert events(receiver) == ["opened"]


def test_the_test_message_reports_each_notifier(project, receiver):
    routes = [
        {"type": "webhook", "url": receiver.url},
        {"type": "webhook", "url": "http://127.0.0.1:1/hidden"},
    ]
    result = command("notify", "--test", cwd=project.configure(top={"notify": routes}).folder)
    assert (result.returncode, events(receiver)) == (1, ["test"])
    assert result.stdout.splitlines() == [
        "webhook: sent",
        "webhook-2: failed: DeliveryError: no answer from the receiver (ConnectError)",
    ]


def test_mentions_and_markup_in_a_name_stay_text_in_chat(project, receiver):
    name = '<!channel> @here <b>"é"\n'
    route = {"type": "apprise", "url": receiver.url.replace("http", "json")}
    project.configure(feature_groups={name: ["plan"]}, top={"notify": [route]}).log(OPEN).run()
    [body] = receiver.bodies
    assert not any(live in body["title"] + body["message"] for live in ("<!channel>", "@here", "<b>"))
    assert name in body["message"].replace("\u200b", "")
