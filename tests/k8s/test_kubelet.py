"""From a claim to a pod's writes, with nothing left out: gateways, kubelet, CHAP and multipath."""

import claims
import node
from rig import Rig

from lab.machine import wait_for
from lab.volume_tool import VolumeTool

_WRITER = """
n=0
while [ ! -e /data/stop ]; do
    echo $n | /busybox dd of=/data/file$n conv=fsync || exit 1
    n=$((n + 1))
    /busybox sleep 1
done
[ "$(/busybox cat /data/file* | /busybox sort -n)" = "$(/busybox seq 0 $((n - 1)))" ]
"""


def pod(node_name):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "writer"}, "spec": {
        "nodeName": node_name, "hostNetwork": True, "restartPolicy": "Never",
        "automountServiceAccountToken": False, "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [{"name": "writer", "image": node.IMAGE, "imagePullPolicy": "Never",
                        "command": ["/busybox", "sh", "-c", _WRITER],
                        "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}}


def test_a_pod_writes_across_a_gateways_failure(lab, plane, kubeconfig):
    with Rig(lab, ["lungate"]) as rig:
        rig.start()
        a, b, host, store = rig.a, rig.b, rig.host.guest, rig.stores["gluster"]
        store.create("sample", 1 << 20)
        VolumeTool(lab).follow_advice(store.address("sample"))
        # The first gateway is the preferred one, and the provisioner is on the other.
        b.guest.spawn(["lungate", "k8s", "provisioner", "--kubeconfig", kubeconfig])
        plane.apply(claims.storage_class("lungate", volume=store.address("") + "{name}.img",
                                         gateways=f"{a.address}, {b.address}", chap="mutual"),
                    claims.claim("data", "lungate", "64Mi"))
        host.shell('mkdir -p "$1"; echo "$2" >"$1/lungate.conf"; multipathd reconfigure',
                   "/etc/multipath/conf.d", claims.from_the_manual("find_multipaths"))
        node.join(host, plane)
        name = claims.wait_until_bound(plane, "data")
        plane.apply(pod(host.name))

        def wait_for_phase(phase):
            wait_for(f"the pod to be {phase}", timeout=600, interval=3,
                     probe=lambda: plane.get("pods")["writer"]["status"]["phase"] == phase)

        wait_for_phase("Running")
        folder = host.shell("findmnt -no TARGET /dev/dm-0 | grep /pods/").stdout.strip()

        def flows():
            def written():
                return len(host.run(["ls", folder]).stdout.split())
            goal = written() + 3
            wait_for("more writes", lambda: written() >= goal, interval=2)

        flows()
        assert [path.usable for path in rig.host.paths().values()] == [True, True]
        assert b.ask(f"status {name}")["exports"][0]["luns"][0]["owner"] == a.address
        wwid = b.ask(f"resize {name} --size 128M")["export"]["luns"][0]["wwid"]
        host.shell(claims.from_the_manual("resize2fs").replace("WWID", wwid))
        assert int(host.run(["df", "--output=size", "-BM", folder]).stdout.split()[1][:-1]) > 100
        a.power_off()
        flows()
        assert a.power_on().returncode == 0
        host.run(["touch", f"{folder}/stop"])
        wait_for_phase("Succeeded")

        plane.kubectl("delete", "pod/writer", "pvc/data")
        wait_for("the volume to be reclaimed", lambda: not plane.get("pv"), 600, interval=3)
        assert b.ask("list")["exports"] == a.ask("list")["exports"] == []
        VolumeTool(lab).refusal("not-found", "info", store.address(f"{name}.img"))
