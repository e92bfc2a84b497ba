"""`status`, `top`, `doctor` and `drain`, on what the gateways report."""

import copy

import pytest
from fleet import HOST, A, B, Machine
from lungate import status


def test_status_and_doctor_name_the_gateway_at_fault(fleet, capsys):
    fleet.create(hosts=[HOST])
    fleet.logins = {A: [HOST], B: [HOST]}
    code, reply = fleet.run(capsys, "status")
    (export,) = reply["exports"]
    assert (code, export["luns"][0]["owner"], export["logins"]) == (0, A, {HOST: [A, B]})

    fleet.down = {B}
    fleet.on(A).deny("db", [HOST])
    code, reply = fleet.run(capsys, "status")
    assert (code, reply["exports"][0]["health"], reply["gateways"][B]["reachable"]) == (
        22, "degraded", False)
    fleet.down = set()
    code, reply = fleet.run(capsys, "doctor")
    assert code == 22
    assert [(each["severity"], each["where"]) for each in reply["findings"]] == [
        ("advice", B), ("error", "db")]
    assert reply["findings"][1]["fix"] == "lungate apply"


def test_drain_refuses_to_take_a_hosts_only_path(fleet, capsys):
    fleet.create()
    fleet.create("alone", [A])
    fleet.logins = {A: [HOST]}
    code, reply = fleet.run(capsys, "drain")
    assert code == 5 and HOST in reply["error"]["message"]
    fleet.logins[B] = [HOST]
    assert fleet.run(capsys, "drain")[1]["still_served"] == ["alone"]
    assert fleet.run(capsys, "status", "db")[1]["exports"][0]["health"] == "ok"
    assert "drained" in fleet.run(capsys, "takeover", "db")[1]["error"]["message"]
    fleet.run(capsys, "drain", "--end")
    assert not fleet.run(capsys, "status")[1]["gateways"][A]["drained"]


def change_report(monkeypatch, address, change):
    original = Machine.report

    def report(machine):
        found = original(machine)
        if machine.address == address:
            change(found)
        return found

    monkeypatch.setattr(Machine, "report", report)


@pytest.mark.parametrize("wrong", [{"address": "file/other.img"}, {"serial": "abc"}, {"size": 512}])
def test_drain_does_not_count_on_a_gateway_with_another_disk(fleet, capsys, monkeypatch, wrong):
    fleet.create()
    fleet.logins = {A: [HOST], B: [HOST]}
    change_report(monkeypatch, B, lambda report: report["luns"]["db.0"].update(wrong))
    code, reply = fleet.run(capsys, "status")
    assert (code, reply["exports"][0]["luns"][0]["paths"][B]["state"]) == (22, "mismatched")
    code, reply = fleet.run(capsys, "drain")
    assert code == 5 and "no other gateway is ready" in reply["error"]["message"]


def test_an_export_that_no_target_has_is_down(fleet, capsys, monkeypatch):
    fleet.create(gateways=[A])
    change_report(monkeypatch, A, lambda report: report.update(unexported=["db.0"]))
    assert fleet.run(capsys, "status")[1]["exports"][0]["health"] == "down"


def test_a_gateway_that_missed_a_deletion(fleet, capsys, monkeypatch):
    serial = fleet.create().export.luns[0].serial
    fleet.down = {B}
    fleet.on(A).delete("db")
    fleet.down = set()
    change_report(monkeypatch, B, lambda report: report["luns"]["db.0"].update(serial=serial))
    code, reply = fleet.run(capsys, "status")
    assert (code, reply["errors"]) == (22, [f"{B}: it still serves LUN 0 of db"])
    assert "it still serves LUN 0 of db" in [
        each["problem"] for each in fleet.run(capsys, "doctor")[1]["findings"]]


@pytest.mark.parametrize("trouble", ["this gateway's copy of the export is outdated",
                                     "the LUN has moved to another volume"])
def test_doctor_does_not_blame_the_storage_for_an_outdated_gateway(fleet, capsys, monkeypatch,
                                                                   trouble):
    fleet.create(gateways=[A])
    change_report(monkeypatch, A, lambda report: report["luns"]["db.0"].update(
        state="not-ready", trouble=trouble))
    (finding,) = fleet.run(capsys, "doctor")[1]["findings"]
    assert finding["fix"].startswith("lungate apply")


@pytest.mark.parametrize("gateways, middle", [([A], "advice"), ([A, B], "error")])
def test_doctor_shows_every_finding_of_check(fleet, capsys, monkeypatch, gateways, middle):
    fleet.create(gateways=gateways)
    monkeypatch.setattr(Machine, "volume", lambda machine, command, operands: {"findings": [
        {"severity": severity, "problem": severity, "remedy": []}
        for severity in ("advice", "one-gateway", "unsafe")]})
    assert {each["problem"]: each["severity"] for each in fleet.run(capsys, "doctor")[1]["findings"]
            if each["where"] == "db"} == {
        "advice": "advice", "one-gateway": middle, "unsafe": "error"}


def test_rates(fleet):
    fleet.create()
    with status.survey(fleet.site(A)) as asked:
        before = asked.take()
    after = copy.deepcopy(before)
    after["exports"][0]["luns"][0]["counters"] |= {
        "reads": 40, "writes": 60, "cache_hits": 10, "batches": 30, "batched_requests": 90,
        "queue_time_total_us": 90_000, "engine_time_total_us": 450_000}
    (row,) = status.rates(before, after, 2)
    assert [row[key] for key in ("reads_per_s", "writes_per_s", "queue_ms", "engine_ms",
                                 "merge_factor", "cache_hit_ratio")] == [20, 30, 1, 5, 3, 0.25]
