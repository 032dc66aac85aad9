# A region of three nodes, with TLS and tokens. Every node has this same file, and its own id in
# --node or ALLOT_NODE. Paths are relative to the file. See docs/operations.md.
region: eu-west
data_dir: /var/lib/allot

# Where the nodes reach each other's gRPC port. Each node's certificate must name its host.
members:
  1: allot-1.example.internal:7400
  2: allot-2.example.internal:7400
  3: allot-3.example.internal:7400

listen:
  grpc: 0.0.0.0:7400
  http: 0.0.0.0:7401

tls:
  ca: certs/ca.pem
  cert: certs/node.pem
  key: certs/node.key
tokens: tokens.yaml
