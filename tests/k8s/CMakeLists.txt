# scripts/test leaves out the label `kubernetes` where the servers are not installed.
lungate_add_pytest(k8s-manifest test_manifest.py LABELS kubernetes slow)
lungate_add_pytest(k8s-provisioner test_provisioner.py LABELS kubernetes slow)
lungate_add_pytest(k8s-kubelet "test_kubelet.py;-s" LABELS kubernetes guest exhaustive)
