# A tpo node. After a change, run `systemctl reload tpo`.
#
# The values that are set here are the defaults. A line with no space after its # is an example:
# remove the # to switch it on. /usr/share/doc/tpo/docs/reference/configuration.md has the details.

# A change to the keys from here down to `defaults` needs `systemctl restart tpo`.

# Each stream's log is the directory logRoot/NAME. Without this key, the unit puts them in
# /var/lib/tpo. Another root must belong to the tpo user, and be in the unit's ReadWritePaths=.
#logRoot: /srv/tpo

# The address that the workers listen on.
host: 127.0.0.1
# The name that clients are given for the workers. Required when host is 0.0.0.0 or "::".
#advertise: node1.example.com
# Listening beyond loopback needs both tls and users, or else true here. With no users, anyone who
# can connect can read and write every stream.
insecure: false

# These keys name files and a group that must exist: see /usr/share/doc/tpo/docs/guides/security.md.
# `tpo init --secure` makes the files, and the tpo user must be able to read them. A reload is
# enough for a renewed certificate or a change among the users.
#   tls: {cert: node.pem, key: node.key}
#   users:
#     - name: feed
#       tokenFile: feed.token
#       publish: {default: ["STOCK.>"]}
#       subscribe: {default: [">"]}
#       groups: [nyse]
#       names: [rdb]
#       bus: {publish: ["STOCK.>"], subscribe: [">"], names: [desk], groups: [feed]}
#       admin: false
#       monitor: false
# This Unix group may read every log, whatever the users' grants, and so replay from the files.
#   logGroup: tpo

# Where clients find the streams. A port alone is on `host`.
discovery:
  listen: 7300
# The status page, /metrics and /healthz.
http:
  listen: 7380
  # Other sites whose pages may read last values from here.
  #allowOrigins: ["https://desk.example.com"]

# For every stream that does not set the key itself. Any stream key but name and port.
defaults:
  # The ring of recent messages in memory. A subscriber that is further behind reads the disk.
  bufferSize: 1000000
  bufferBytes: 64MiB
  # The share of a full ring that one purge drops.
  bufferPurgeRatio: 0.25
  # Bounds the work of recovery. It has no effect on durability.
  checkpointFreq: 5s
  # With false, publishers get no acknowledgements, and neither buffer nor resend.
  tpPubAck: true
  # Subscribers get a message once it is synced (durable), or just before (written).
  deliver: durable
  # The size at which a log file is closed and the next begun.
  segmentSize: 128MiB
  # The largest payload.
  maxMessageSize: 16MiB
  # With more topics than this, a stream keeps no list of them and no last values.
  maxTopics: 4000000

  # Without retention, a log grows until the disk is full. Either limit removes old segments.
  # keepUnread makes age spare what a named subscriber has not committed.
  #retention: {age: 7d, size: 50GiB, keepUnread: true}
  # Ends each day, with a marker that every subscriber gets.
  #roll: {at: "17:00", zone: America/New_York}
  # Forgets dedup watermarks and subscriber names that have been idle for this long.
  #dedupExpiry: 30d
  # Makes it a fault to have no message for so long, in these hours. Only after is needed.
  #silence: {after: 30s, from: "09:30", until: "16:00", zone: America/New_York, days: [mon, tue, wed, thu, fri]}

# Each stream gets its own process. Taking one out of this list never deletes its log.
streams:
  - name: default

  # A worker takes a free port unless it is given one, as a firewall needs.
  #- name: trades
    #port: 7401
    #bufferBytes: 256MiB
    # A message on a table's topic must fit its columns. This may also be the path of a q schema.
    #tables:
      #trade:
        #topic: "trade.{sym}"
        #columns: {time: timestamp, sym: symbol, price: "decimal(18,4)", size: int32}
    # These two need the bus. The first records its subjects here, whatever the stream's publish
    # grants. The second sends the stream's messages on it, to whoever may subscribe there.
    #capture: ["STOCK.>"]
    #republish: true
    # How many NATS servers keep a copy, so that another node can take over. It needs jetstream.
    #replicas: 3
    # Writes each finished day as Parquet, and keeps it in the log until then. It needs a roll.
    #archive: {path: /var/lib/tpo/trades.archive}
    # Answers q's feeds and RDBs as kdb+tick does. It needs tables.
    #kdb: {listen: 5010, log: /srv/tpo/db/sym}

# The NATS cluster for streams with replicas: see /usr/share/doc/tpo/docs/guides/replication.md.
#jetstream:
  #servers: ["tls://a:4222", "tls://b:4222", "tls://c:4222"]
  # Their monitoring ports, which show whether they sync each write, and how full they are.
  #monitors: ["https://a:8222", "https://b:8222", "https://c:8222"]
  # With true, a server need not sync, and a power cut of NATS can undo what was acknowledged.
  #allowUnsynced: false
  # Begins the names that tpo uses in JetStream.
  #prefix: tpo
  # How long the running node may be silent before a standby takes over.
  #lease: 4s

# The bus carries messages by subject, and keeps none. Without this key there is no bus daemon.
#bus:
  # Where programs connect to the daemon. A port alone is on `host`.
  #listen: 7310
  # The UDP port, which is the same on every node.
  #service: 7310
  # An interface and a multicast group, or an interface alone for broadcast. Without this key,
  # nothing leaves the host.
  #network: "eth0;239.1.1.1"
  # Encrypts and authenticates the datagrams. With `tls` or `users`, a network needs it. The file
  # must exist, and be the same on every node: (umask 077; openssl rand -hex 32 > bus.key)
  #   keyFile: bus.key
  # The time to live of multicast datagrams. With 1, they cross no router.
  #ttl: 1
  # What was sent is kept for repairs for this long, or up to this size.
  #reliability: 60s
  #reliabilityBytes: 256MiB
  # With a core to spare, poll local programs for this long before sleeping, such as 100us.
  #spin: off
  # Rendezvous programs connect here: see /usr/share/doc/tpo/docs/guides/from-rendezvous.md.
  #rendezvous: {listen: 7500, service: 7500}
  # Joins this network to others over TCP: see /usr/share/doc/tpo/docs/guides/routing.md.
  #routes:
    # Where other daemons call this one.
    #listen: 7311
    # The subjects, certified names and groups that may cross for a caller that is no neighbour.
    #import: [">"]
    #export: [">"]
    #names: ["*"]
    #groups: []
    # The daemons that this one calls. Beyond loopback, each needs the token of one of that node's
    # users, and a CA to trust. These keys name files that must exist.
    #   neighbours:
    #     - address: london:7311
    #       import: ["FX.>"]
    #       export: ["STOCK.>"]
    #       tokenFile: london.token
    #       ca: london-ca.pem
