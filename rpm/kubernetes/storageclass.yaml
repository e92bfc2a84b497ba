# Edit `volume` and `gateways` first.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lungate
provisioner: lungate.org/iscsi
reclaimPolicy: Delete
parameters:
  volume: "gluster/vol@s1+s2+s3/{name}.img"
  gateways: "192.0.2.11, 192.0.2.12"
  chap: one-way
  fsType: ext4
