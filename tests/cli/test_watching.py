"""`status`, `top`, `doctor` and `drain`, on what the gateways report."""

import copy

from fleet import HOST, A, B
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
