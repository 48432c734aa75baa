# /etc/tpo/ems.yaml on node3. See docs/guides/replication.md.
logRoot: /var/lib/tpo
host: 0.0.0.0
advertise: node3
tls: {cert: node.pem, key: node.key}
users:
  - name: admin
    tokenFile: admin.token
    admin: true
    publish: {trades: [">"]}
    subscribe: {trades: [">"]}

jetstream:
  servers: ["tls://node1:4222", "tls://node2:4222", "tls://node3:4222"]
  monitors: ["https://node1:8222", "https://node2:8222", "https://node3:8222"]
  ca: ca.pem
  user: tpo
  passwordFile: nats.password

streams:
  - name: trades
    port: 7401
    replicas: 3
    retention: {age: 7d}
