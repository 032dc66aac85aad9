# One node on loopback, with no authentication:
#
#   allot serve --config cluster/node/single.yaml
#
# It has no spare: while it is down, edges decide by each rule's on_outage.
region: r1
node: 1
data_dir: /var/tmp/allot
members:
  1: 127.0.0.1:7400
