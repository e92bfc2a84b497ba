version: 1
iqn: iqn.2027-01.org.lungate:db1.5c1e07a2b9d4
gateways:
- address: 192.0.2.11
  tag: 1
- address: 192.0.2.12
  tag: 2
  portals:
  - 198.51.100.12:3260
luns:
- number: 0
  volume: gluster/vol@s1+s2+s3/db1.img
  size: 10G
  serial: 0b7f6c1e-52d3-4c8a-9e41-7d2a6f3b8c90
  preferred: 192.0.2.11
chap: one-way
hosts:
- name: iqn.2027-01.com.example:host1
  user: host1
  secret: k3x9w2m7q5z8r4t6
